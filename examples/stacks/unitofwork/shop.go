package main

import (
	"context"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

type shop struct {
	transact interceptor
	placed   *bus.Publisher[story.Order]
}

func (s shop) PlaceOrder(ctx context.Context, order story.Order) error {
	return s.transact(ctx, func(ctx context.Context) error {
		_, err := txFrom(ctx).ExecContext(ctx, "INSERT INTO orders (id, item) VALUES ($1, $2)", order.ID, order.Item)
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
	return s.transact(ctx, func(ctx context.Context) error {
		first, err := bus.MarkOnce(ctx)
		if !first {
			return err // nil if an earlier attempt has shipped the order
		}
		_, err = txFrom(ctx).ExecContext(ctx, "INSERT INTO shipments (order_id) VALUES ($1)", e.Payload.ID)
		return err
	})
}
