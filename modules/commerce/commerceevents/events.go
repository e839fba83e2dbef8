package commerceevents

import "github.com/plugbus/plugbus/bus"

// OrderPlaced says that a shop has accepted an order.
type OrderPlaced struct {
	ShopID  string `json:"shopId"`
	OrderID string `json:"orderId"`
	Email   string `json:"email"`
	Items   []Item `json:"items"`
}

// Item is one line of an order.
type Item struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
}

// OrderPlacedTopic is keyed by order, so the events of one order keep their sequence.
var OrderPlacedTopic = bus.NewTopic[OrderPlaced]("order-placed").
	KeyedBy(func(e OrderPlaced) string { return e.ShopID + "/" + e.OrderID })
