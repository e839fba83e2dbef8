// Package story is what the examples share. Each writes the same small shop
// with its own database library, and [Tell] takes that shop through three steps:
//
//  1. An order for a mug commits, and its event is delivered.
//  2. An order for a yacht rolls back after Publish, and its event is not.
//  3. The handler fails after its commit and gets the mug again, which it ships once.
package story

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"

	"github.com/plugbus/plugbus/bus"
)

// Tell runs the shop on a bus with the store, and prints what happens.
// It uses db only to make the shop's tables and to count their rows.
func Tell(ctx context.Context, db *sql.DB, store bus.Store, newShop NewShop) (err error) {
	if _, err := db.ExecContext(ctx, Schema); err != nil {
		return err
	}
	b, err := bus.New(bus.Options{Store: store})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Stop(ctx)) }()
	shop, err := connect(ctx, b, newShop)
	if err != nil {
		return err
	}

	// Fresh IDs let an example run again on the same database.
	orders := []Order{{ID: rand.Text(), Item: "mug"}, {ID: rand.Text(), Item: "yacht"}}
	for _, order := range orders {
		err := shop.PlaceOrder(ctx, order)
		switch {
		case err == nil:
			fmt.Printf("%s: committed\n", order.Item)
		case errors.Is(err, errDeclined):
			fmt.Printf("%s: rolled back, as %v\n", order.Item, err)
		default:
			return err
		}
	}

	// Delivery starts only now, so that the lines always come in the same order.
	if err := b.Start(ctx); err != nil {
		return err
	}
	if err := b.Flush(ctx); err != nil {
		return err
	}
	return printRows(ctx, db, orders)
}

// connect makes the shop, and subscribes it to its own orders.
func connect(ctx context.Context, b *bus.Bus, newShop NewShop) (Shop, error) {
	client, err := b.NewClient("shop", bus.ClientOptions{})
	if err != nil {
		return nil, err
	}
	placed, err := bus.NewPublisher(client, OrderPlacedTopic)
	if err != nil {
		return nil, err
	}
	shop := newShop(placed)
	_, err = bus.Subscribe(ctx, client, OrderPlacedTopic, func(ctx context.Context, e bus.Event[Order]) error {
		fmt.Printf("%s: delivered, attempt %d\n", e.Payload.Item, e.Attempt)
		if err := shop.Ship(ctx, e); err != nil {
			return err
		}
		if e.Attempt == 1 {
			return errors.New("failing on purpose after the commit, to get the event again")
		}
		return nil
	})
	return shop, err
}

func printRows(ctx context.Context, db *sql.DB, orders []Order) error {
	const count = `SELECT
		(SELECT count(*) FROM orders WHERE id = $1),
		(SELECT count(*) FROM shipments WHERE order_id = $1)`
	for _, order := range orders {
		var saved, shipped int
		if err := db.QueryRowContext(ctx, count, order.ID).Scan(&saved, &shipped); err != nil {
			return fmt.Errorf("counting the rows of the %s: %w", order.Item, err)
		}
		fmt.Printf("%s: %d in orders, %d in shipments\n", order.Item, saved, shipped)
	}
	return nil
}
