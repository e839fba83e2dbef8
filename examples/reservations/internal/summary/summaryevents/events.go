// Package summaryevents is all that other modules may import of summary.
package summaryevents

import (
	"time"

	"github.com/plugbus/plugbus/bus"
)

// Summary says how the reservations of one day ended.
type Summary struct {
	At      time.Time `json:"at"` // the tick that it answers
	Day     string    `json:"day"`
	Paid    int       `json:"paid"`
	Expired int       `json:"expired"`
}

// SummaryTopic has one event for each tick.
var SummaryTopic = bus.NewTopic[Summary]("day-summarized")
