package notification_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/notification"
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
	client, err := b.Register(notification.Manifest)
	check(err)
	service, err := notification.NewService(db, nil, nil) // without a mailer, it only records
	check(err)
	check(client.Bind(service))

	// This client stands in for the other modules.
	others, err := b.NewClient("others", bus.ClientOptions{})
	check(err)
	placed, err := bus.NewPublisher(others, commerceevents.OrderPlacedTopic)
	check(err)
	shipped, err := bus.NewPublisher(others, shippingevents.OrderShippedTopic)
	check(err)
	check(b.Start(ctx))
	check(placed.Publish(ctx, commerceevents.OrderPlaced{ShopID: "mugshop", OrderID: "93", Email: "ada@example.com"}))
	check(shipped.Publish(ctx, shippingevents.OrderShipped{ShopID: "mugshop", OrderID: "93"}))
	check(b.Stop(ctx)) // drains the queue

	emails, err := service.Emails(ctx, "mugshop", bus.ID{}, 10)
	check(err)
	for _, email := range emails {
		fmt.Printf("to %s: %s\n", email.To, email.Subject)
	}
	// Output:
	// to ada@example.com: Order 93 is confirmed
	// to ada@example.com: Order 93 has shipped
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
