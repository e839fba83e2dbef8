package main

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
	"github.com/plugbus/plugbus/examples/stacks/pgx/queries"
)

// joinedShop is shop for an app that begins and ends its transactions itself.
type joinedShop struct {
	pool   *pgxpool.Pool
	placed *bus.Publisher[story.Order]
}

func (s joinedShop) PlaceOrder(ctx context.Context, order story.Order) error {
	return transact(ctx, s.pool, func(ctx context.Context, tx pgx.Tx) error {
		err := queries.New(tx).InsertOrder(ctx, queries.InsertOrderParams{ID: order.ID, Item: order.Item})
		if err != nil {
			return err
		}
		if err := s.placed.Publish(ctx, order); err != nil {
			return err
		}
		return story.Charge(order) // an error undoes the row and the event
	})
}

func (s joinedShop) Ship(ctx context.Context, e bus.Event[story.Order]) error {
	return transact(ctx, s.pool, func(ctx context.Context, tx pgx.Tx) error {
		first, err := bus.MarkOnce(ctx)
		if !first {
			return err // nil if an earlier attempt has shipped the order
		}
		return queries.New(tx).InsertShipment(ctx, e.Payload.ID)
	})
}
