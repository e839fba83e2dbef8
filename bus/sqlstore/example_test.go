package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
)

// An event that one bus left unhandled is delivered by the next.
func Example() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:") // a real program names a file
	check(err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	orders := bus.NewTopic[string]("order-placed")

	open := func() (*bus.Bus, *bus.Client) {
		store, err := sqlstore.Open(ctx, db, sqlstore.Options{})
		check(err)
		b, err := bus.New(bus.Options{Store: store})
		check(err)
		shipping, err := b.NewClient("shipping", bus.ClientOptions{})
		check(err)
		_, err = bus.Subscribe(ctx, shipping, orders, func(_ context.Context, e bus.Event[string]) error {
			fmt.Println("shipping", e.Payload)
			return nil
		})
		check(err)
		return b, shipping
	}

	first, client := open()
	placed, err := bus.NewPublisher(client, orders)
	check(err)
	check(bus.Transact(ctx, db, func(ctx context.Context, _ *sql.Tx) error {
		return placed.Publish(ctx, "order 93") // commits with whatever else the transaction writes
	}))
	check(first.Stop(ctx))
	fmt.Println("restart")

	second, _ := open()
	check(second.Start(ctx))
	check(second.Flush(ctx))
	check(second.Stop(ctx))
	// Output:
	// restart
	// shipping order 93
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
