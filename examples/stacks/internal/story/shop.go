package story

import (
	"context"
	_ "embed"
	"errors"

	"github.com/plugbus/plugbus/bus"
)

// Schema makes the tables orders and shipments, unless they are there.
//
//go:embed schema.sql
var Schema string

// Order is what a customer asks for, and the payload of [OrderPlacedTopic].
type Order struct{ ID, Item string }

// OrderPlacedTopic has an event for each order that was committed.
var OrderPlacedTopic = bus.NewTopic[Order]("order-placed")

// Shop is the part that each example writes with its own library.
type Shop interface {
	// PlaceOrder saves the order, publishes it and calls [Charge], all in one transaction.
	PlaceOrder(context.Context, Order) error
	// Ship saves one shipment for the event, however often that arrives.
	Ship(context.Context, bus.Event[Order]) error
}

// NewShop makes a shop that publishes with placed.
type NewShop func(placed *bus.Publisher[Order]) Shop

var errDeclined = errors.New("the card was declined")

// Charge takes the payment, which fails for a yacht.
func Charge(order Order) error {
	if order.Item == "yacht" {
		return errDeclined
	}
	return nil
}
