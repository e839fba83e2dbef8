package commerce_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/modules/commerce"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

// A module is wired by hand with its manifest and its constructor.
func Example() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:")
	check(err)
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	b, err := bus.New(bus.Options{})
	check(err)
	client, err := b.Register(commerce.Manifest)
	check(err)
	placed, err := bus.NewPublisher(client, commerceevents.OrderPlacedTopic)
	check(err)
	service, err := commerce.NewService(db, placed)
	check(err)
	check(b.Start(ctx))

	order := commerce.Order{ShopID: "mugshop", Email: "ada@example.com"}
	_, err = service.PlaceOrder(ctx, order)
	fmt.Println(err)

	order.Items = []commerceevents.Item{{SKU: "mug", Quantity: 2}}
	id, err := service.PlaceOrder(ctx, order)
	check(err)
	fmt.Println("placed order", id)
	check(b.Stop(ctx))
	// Output:
	// items must list 1 to 300 items
	// placed order 1
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
