package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/plugbus/plugbus/bus"
)

type OrderPlaced struct{ OrderID string }

var OrderPlacedTopic = bus.NewTopic[OrderPlaced]("order-placed").
	KeyedBy(func(e OrderPlaced) string { return e.OrderID })

// must and check keep the examples short.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	b := must(bus.New(bus.Options{}))

	shipping := must(b.NewClient("shipping", bus.ClientOptions{}))
	must(bus.Subscribe(ctx, shipping, OrderPlacedTopic, func(_ context.Context, e bus.Event[OrderPlaced]) error {
		fmt.Println("order", e.Payload.OrderID, "from", e.Source)
		return nil
	}))

	commerce := must(b.NewClient("commerce", bus.ClientOptions{}))
	placed := must(bus.NewPublisher(commerce, OrderPlacedTopic))

	check(b.Start(ctx))
	check(placed.Publish(ctx, OrderPlaced{OrderID: "93"}))
	check(b.Stop(ctx)) // handles what is queued
	// Output: order 93 from commerce
}

type Shipping struct{}

func (*Shipping) onOrderPlaced(_ context.Context, e bus.Event[OrderPlaced]) error {
	fmt.Println("shipping order", e.Payload.OrderID)
	return nil
}

// Modules wired by hand. Package busfx does the same for an fx app.
func ExampleNewManifest() {
	commerce := bus.NewManifest("commerce", bus.Publishes(OrderPlacedTopic))
	shipping := bus.NewManifest("shipping", bus.Subscribes(OrderPlacedTopic, (*Shipping).onOrderPlaced))

	ctx := context.Background()
	b := must(bus.New(bus.Options{}))
	placed := must(bus.NewPublisher(must(b.Register(commerce)), OrderPlacedTopic))
	check(must(b.Register(shipping)).Bind(&Shipping{}))

	check(b.Start(ctx))
	check(placed.Publish(ctx, OrderPlaced{OrderID: "93"}))
	check(b.Stop(ctx))
	// Output: shipping order 93
}

func ExampleTransact() {
	ctx := context.Background()
	db := must(sql.Open("sqlite", ":memory:"))
	defer db.Close()
	must(db.ExecContext(ctx, "CREATE TABLE orders (id TEXT PRIMARY KEY)"))

	b := must(bus.New(bus.Options{}))
	shop := must(b.NewClient("shop", bus.ClientOptions{}))
	placed := must(bus.NewPublisher(shop, OrderPlacedTopic))
	must(bus.Subscribe(ctx, shop, OrderPlacedTopic, (&Shipping{}).onOrderPlaced))
	check(b.Start(ctx))

	// The second insert of order 93 fails, so its event is never released.
	for _, id := range []string{"93", "93", "94"} {
		_ = bus.Transact(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
			if err := placed.Publish(ctx, OrderPlaced{OrderID: id}); err != nil {
				return err
			}
			_, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES ($1)", id)
			return err
		})
	}
	check(b.Stop(ctx))
	// Output:
	// shipping order 93
	// shipping order 94
}

func ExampleBus_Redrive() {
	ctx := context.Background()
	b := must(bus.New(bus.Options{Logger: slog.New(slog.DiscardHandler)}))
	mailer := must(b.NewClient("mailer", bus.ClientOptions{}))

	trouble := bus.Permanent(errors.New("no such template"))
	must(bus.Subscribe(ctx, mailer, OrderPlacedTopic, func(_ context.Context, e bus.Event[OrderPlaced]) error {
		if trouble == nil {
			fmt.Println("mailed order", e.Payload.OrderID)
		}
		return trouble
	}))
	check(b.Start(ctx))
	check(must(bus.NewPublisher(mailer, OrderPlacedTopic)).Publish(ctx, OrderPlaced{OrderID: "93"}))
	check(b.Flush(ctx))

	letter := must(b.DeadLetters(ctx, "mailer", bus.Page{}))[0]
	fmt.Printf("%s: %s\n", letter.Payload, letter.Error)
	trouble = nil
	must(b.Redrive(ctx, "mailer", letter.ID))
	check(b.Stop(ctx))
	// Output:
	// {"OrderID":"93"}: no such template
	// mailed order 93
}

func ExampleMiddleware() {
	announce := bus.Middleware{Handle: func(client string, next bus.Handler) bus.Handler {
		return func(ctx context.Context, e bus.Event[any]) error {
			fmt.Println(client, "gets", e.Topic, "for tenant", e.Header("tenant"))
			return next(ctx, e)
		}
	}}

	ctx := context.Background()
	b := must(bus.New(bus.Options{Middleware: []bus.Middleware{announce}}))
	shop := must(b.NewClient("shop", bus.ClientOptions{}))
	must(bus.Subscribe(ctx, shop, OrderPlacedTopic, (&Shipping{}).onOrderPlaced))
	check(b.Start(ctx))
	check(must(bus.NewPublisher(shop, OrderPlacedTopic)).Publish(ctx, OrderPlaced{OrderID: "93"}, bus.WithHeader("tenant", "mugshop")))
	check(b.Stop(ctx))
	// Output:
	// shop gets order-placed for tenant mugshop
	// shipping order 93
}
