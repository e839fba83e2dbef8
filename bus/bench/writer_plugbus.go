package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
)

// subscriber gives a client its handler, which writes to the sink through db.
type subscriber func(ctx context.Context, client *bus.Client, topic bus.Topic[order], db *sql.DB, to *sink) (*bus.Subscription, error)

// onceWriter commits a transaction for each event.
func onceWriter() writer {
	return plugbusWriter(withOnce, bus.ClientOptions{}, func(ctx context.Context, client *bus.Client, topic bus.Topic[order], db *sql.DB, to *sink) (*bus.Subscription, error) {
		return bus.Subscribe(ctx, client, topic, func(ctx context.Context, e bus.Event[order]) error {
			return bus.Once(ctx, db, func(ctx context.Context, tx *sql.Tx) error { return to.insert(ctx, tx, e.Payload) })
		})
	})
}

func plugbusWriter(name string, options bus.ClientOptions, subscribe subscriber) writer {
	return writer{name, func(ctx context.Context, d scratch, to *sink) (consumer, error) {
		store, err := sqlstore.Open(ctx, d.DB, sqlstore.Options{})
		if err != nil {
			return consumer{}, err
		}
		b, err := bus.New(bus.Options{Store: store})
		if err != nil {
			return consumer{}, err
		}
		stop := func() error { return b.Stop(ctx) }
		client, err := b.NewClient("writer", options)
		if err != nil {
			return consumer{}, errors.Join(err, stop())
		}
		topic := bus.NewTopic[order]("orders").KeyedBy(byShop)
		if _, err := subscribe(ctx, client, topic, d.DB, to); err != nil {
			return consumer{}, errors.Join(err, stop())
		}
		publisher, err := bus.NewPublisher(client, topic)
		if err != nil {
			return consumer{}, errors.Join(err, stop())
		}
		return consumer{
			publish: func(orders []order) error { return publishTogether(ctx, d.DB, publisher, orders) },
			start:   func() error { return b.Start(ctx) },
			close:   stop,
		}, nil
	}}
}

func publishTogether(ctx context.Context, db *sql.DB, publisher *bus.Publisher[order], orders []order) error {
	if len(orders) == 1 {
		return publisher.Publish(ctx, orders[0])
	}
	return bus.Transact(ctx, db, func(ctx context.Context, _ *sql.Tx) error {
		for _, o := range orders {
			if err := publisher.Publish(ctx, o); err != nil {
				return err
			}
		}
		return nil
	})
}
