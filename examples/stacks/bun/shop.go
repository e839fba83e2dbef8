package main

import (
	"context"

	"github.com/uptrace/bun"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

// Order is a row of the table orders.
type Order struct {
	ID   string `bun:",pk"`
	Item string
}

// Shipment is a row of the table shipments.
type Shipment struct {
	ID      int64 `bun:",pk,autoincrement"`
	OrderID string
}

type shop struct {
	db     *bun.DB
	placed *bus.Publisher[story.Order]
}

func (s shop) PlaceOrder(ctx context.Context, order story.Order) error {
	return transact(ctx, s.db, func(ctx context.Context, tx bun.Tx) error {
		_, err := tx.NewInsert().Model(&Order{ID: order.ID, Item: order.Item}).Exec(ctx)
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
	return transact(ctx, s.db, func(ctx context.Context, tx bun.Tx) error {
		first, err := bus.MarkOnce(ctx)
		if !first {
			return err // nil if an earlier attempt has shipped the order
		}
		_, err = tx.NewInsert().Model(&Shipment{OrderID: e.Payload.ID}).Exec(ctx)
		return err
	})
}
