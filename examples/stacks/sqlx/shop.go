package main

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

type shop struct {
	db     *sqlx.DB
	placed *bus.Publisher[story.Order]
}

func (s shop) PlaceOrder(ctx context.Context, order story.Order) error {
	return transact(ctx, s.db, func(ctx context.Context, tx *sqlx.Tx) error {
		_, err := tx.NamedExecContext(ctx, "INSERT INTO orders (id, item) VALUES (:id, :item)", order)
		if err != nil {
			return err
		}
		if err := s.placed.Publish(ctx, order); err != nil {
			return err
		}
		return story.Charge(order) // an error undoes the row and the event
	})
}

func (s shop) Ship(ctx context.Context, e bus.Event[story.Order]) error {
	return transact(ctx, s.db, func(ctx context.Context, tx *sqlx.Tx) error {
		first, err := bus.MarkOnce(ctx)
		if !first {
			return err // nil if an earlier attempt has shipped the order
		}
		_, err = tx.NamedExecContext(ctx, "INSERT INTO shipments (order_id) VALUES (:id)", e.Payload)
		return err
	})
}
