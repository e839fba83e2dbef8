package shipping_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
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
	client, err := b.Register(shipping.Manifest)
	check(err)
	shipped, err := bus.NewPublisher(client, shippingevents.OrderShippedTopic)
	check(err)
	service, err := shipping.NewService(db, shipped)
	check(err)
	check(client.Bind(service))

	// This client stands in for the other modules.
	others, err := b.NewClient("others", bus.ClientOptions{})
	check(err)
	placed, err := bus.NewPublisher(others, commerceevents.OrderPlacedTopic)
	check(err)
	check(b.Start(ctx))
	check(placed.Publish(ctx, commerceevents.OrderPlaced{ShopID: "mugshop", OrderID: "93", Email: "ada@example.com"}))
	check(b.Stop(ctx)) // drains the queue

	parcels, err := service.Parcels(ctx, "mugshop", bus.ID{}, 10)
	check(err)
	for _, parcel := range parcels {
		fmt.Println("a parcel for order", parcel.OrderID)
	}
	// Output: a parcel for order 93
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
