package natsstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// Two buses stand for two processes, each with its own database.
func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "nats"))
	defer os.RemoveAll(dir)
	server := must(natstest.Run(dir)) // any nats-server started with -js
	defer server.Stop()
	conn := must(nats.Connect(server.URL(), nats.MaxReconnects(-1)))
	defer conn.Close()

	start := func() (*bus.Bus, *sql.DB) {
		db := must(sql.Open("sqlite", ":memory:"))
		db.SetMaxOpenConns(1)
		store := must(natsstore.Open(ctx, conn, db, natsstore.Options{}))
		b := must(bus.New(bus.Options{Store: store}))
		check(b.Start(ctx))
		return b, db
	}
	placed := bus.NewTopic[string]("order-placed")

	shipping, shippingDB := start()
	defer shippingDB.Close()
	must(bus.Subscribe(ctx, must(shipping.NewClient("shipping", bus.ClientOptions{})), placed,
		func(_ context.Context, e bus.Event[string]) error {
			fmt.Println("shipping order", e.Payload, "from", e.Source)
			return nil
		}))

	commerce, commerceDB := start()
	defer commerceDB.Close()
	orders := must(bus.NewPublisher(must(commerce.NewClient("commerce", bus.ClientOptions{})), placed))
	check(bus.Transact(ctx, commerceDB, func(ctx context.Context, _ *sql.Tx) error {
		return orders.Publish(ctx, "93")
	}))

	for _, b := range []*bus.Bus{commerce, shipping} {
		check(b.Flush(ctx))
		check(b.Stop(ctx))
	}
	// Output: shipping order 93 from commerce
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
