// Command wire runs the shop's four modules without an fx app: google/wire
// writes the calls of their constructors into wire_gen.go.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/modules/commerce"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	defer func() { err = errors.Join(err, db.Close()) }()

	shop, err := wireShop(db, bus.Options{}, nil, nil)
	if err != nil {
		return err
	}
	if err := shop.bus.Start(ctx); err != nil {
		return err
	}
	_, err = shop.commerce.PlaceOrder(ctx, commerce.Order{
		ShopID: "mugshop", Email: "ada@example.com", Items: []commerceevents.Item{{SKU: "mug", Quantity: 2}},
	})
	// Stop drains the queues, so afterwards every module has done its part.
	if err := errors.Join(err, shop.bus.Stop(ctx)); err != nil {
		return err
	}

	emails, err := shop.notification.Emails(ctx, "mugshop", bus.ID{}, 10)
	if err != nil {
		return err
	}
	for _, email := range emails {
		fmt.Printf("to %s: %s\n", email.To, email.Subject)
	}
	stats, err := shop.analytics.Stats(ctx, "mugshop")
	if err != nil {
		return err
	}
	fmt.Printf("placed %d, shipped %d, emails %d\n", stats.Placed, stats.Shipped, len(emails))
	return nil
}
