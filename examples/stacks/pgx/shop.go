package main

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buspgx"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
	"github.com/plugbus/plugbus/examples/stacks/pgx/queries"
)

type shop struct {
	pool   *pgxpool.Pool
	placed *bus.Publisher[story.Order]
}

func (s shop) PlaceOrder(ctx context.Context, order story.Order) error {
	return buspgx.Transact(ctx, s.pool, func(ctx context.Context, tx pgx.Tx) error {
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

func (s shop) Ship(ctx context.Context, e bus.Event[story.Order]) error {
	return buspgx.Once(ctx, s.pool, func(ctx context.Context, tx pgx.Tx) error {
		return queries.New(tx).InsertShipment(ctx, e.Payload.ID)
	})
}
