// Package schema describes the shop's tables to ent.
package schema

import (
	"entgo.io/ent"
	"entgo.io/ent/schema/field"
)

// Order is a row of the table orders.
type Order struct{ ent.Schema }

// Fields implements ent.Interface.
func (Order) Fields() []ent.Field {
	return []ent.Field{field.String("id"), field.String("item")}
}

// Shipment is a row of the table shipments.
type Shipment struct{ ent.Schema }

// Fields implements ent.Interface.
func (Shipment) Fields() []ent.Field {
	return []ent.Field{field.String("order_id")}
}
