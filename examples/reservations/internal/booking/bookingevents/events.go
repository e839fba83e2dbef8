// Package bookingevents is all that other modules may import of booking.
package bookingevents

import "github.com/plugbus/plugbus/bus"

// A reservation begins as Reserved, and ends as either Paid or Expired.
const (
	Reserved = "reserved"
	Paid     = "paid"
	Expired  = "expired"
)

// Changed says that a reservation has a new status.
type Changed struct {
	ID     string `json:"id"`
	Guest  string `json:"guest"`
	Status string `json:"status"`
}

// ChangedTopic keeps each reservation's changes in order.
var ChangedTopic = bus.NewTopic[Changed]("reservation-changed").KeyedBy(func(c Changed) string { return c.ID })
