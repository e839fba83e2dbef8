package main

import (
	"context"

	"gorm.io/gorm"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

// Order is a row of the table orders.
type Order struct {
	ID   string
	Item string
}

// Shipment is a row of the table shipments.
type Shipment struct {
	ID      int64
	OrderID string
}

type shop struct {
	db     *gorm.DB
	placed *bus.Publisher[story.Order]
}

func (s shop) PlaceOrder(ctx context.Context, order story.Order) error {
	return transact(ctx, s.db, func(ctx context.Context, tx *gorm.DB) error {
		err := tx.Create(&Order{ID: order.ID, Item: order.Item}).Error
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
	return transact(ctx, s.db, func(ctx context.Context, tx *gorm.DB) error {
		first, err := bus.MarkOnce(ctx)
		if !first {
			return err // nil if an earlier attempt has shipped the order
		}
		return tx.Create(&Shipment{OrderID: e.Payload.ID}).Error
	})
}
