package main

import (
	"context"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/examples/stacks/ent/ent"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

type shop struct {
	client *ent.Client
	placed *bus.Publisher[story.Order]
}

func (s shop) PlaceOrder(ctx context.Context, order story.Order) error {
	return transact(ctx, s.client, func(ctx context.Context, tx *ent.Tx) error {
		err := tx.Order.Create().SetID(order.ID).SetItem(order.Item).Exec(ctx)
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
	return transact(ctx, s.client, func(ctx context.Context, tx *ent.Tx) error {
		first, err := bus.MarkOnce(ctx)
		if !first {
			return err // nil if an earlier attempt has shipped the order
		}
		return tx.Shipment.Create().SetOrderID(e.Payload.ID).Exec(ctx)
	})
}
