package shippingevents

import "github.com/plugbus/plugbus/bus"

// OrderShipped says that an order's parcel has left.
type OrderShipped struct {
	ShopID  string `json:"shopId"`
	OrderID string `json:"orderId"`
}

// OrderShippedTopic has the key of order-placed, so a subscriber to both sees an
// order placed before it sees it shipped.
var OrderShippedTopic = bus.NewTopic[OrderShipped]("order-shipped").
	KeyedBy(func(e OrderShipped) string { return e.ShopID + "/" + e.OrderID })
