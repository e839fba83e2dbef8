package driver

import (
	"context"
	"time"
)

// Grouping says how a subscription's events run together. It has either a Database or a HandleBatch.
type Grouping struct {
	Size int           // the most events in a group
	Wait time.Duration // how long a group may wait to fill

	// Database is where the handler's transaction is. All subscriptions with that pool share their groups.
	Database Source
	// HandleBatch is for the bus alone.
	HandleBatch func(context.Context, []*Delivery) error
}

// GroupSize returns the most events that run together, which is 1 without a Grouping. It works on a nil Subscription.
func (s *Subscription) GroupSize() int {
	if s == nil || s.Grouping == nil {
		return 1
	}
	return s.Grouping.Size
}

// IsBatch reports whether the handler takes a group's events in one call.
func (g *Grouping) IsBatch() bool { return g.HandleBatch != nil }

// Grouper is the part of a [Worker] that takes several deliveries at once.
type Grouper interface {
	// Extend returns queued deliveries that may run, in that order, after the one from Next. With it they make
	// a group of at most size. It waits for more until the Grouping's Wait has passed, the context
	// has ended, or the client has other work. Call it at most once for each Next.
	//
	// All are first attempts. From now on, a delivery that Settle does not reach goes back to the queue as it was.
	Extend(ctx context.Context, size int) []*Delivery
	// Interrupted reports whether the group should start nothing more, as after a pause or an Unsubscribe.
	Interrupted() bool
	// Yield lets other workers have the group's other keys, as the handler of this delivery is slow. It
	// is called during that handler, on another goroutine. Afterwards only this delivery may be settled,
	// and only if it is the first without an outcome.
	Yield(slow *Delivery)
}

// A search for a group's events passes over at most this many others, and this many more for each that it finds.
const passAtFirst, passForEach = 64, 16

// GroupBuilder decides which events join a group. A store offers them in its queue's order, and keeps each key's order itself.
type GroupBuilder struct {
	first  *Subscription
	size   int
	bytes  int
	passed int
	ids    map[ID]bool
}

// NewGroupBuilder begins a group of at most size events with the first.
func NewGroupBuilder(first *Subscription, e *Event, size int) *GroupBuilder {
	b := &GroupBuilder{first: first, size: size, ids: map[ID]bool{}}
	b.Add(e)
	return b
}

// Fits reports whether the event may join. A repeated ID may not, as Once must see the first one's mark.
func (b *GroupBuilder) Fits(s *Subscription, e *Event) bool {
	if s == nil || s.Grouping == nil || b.ids[e.ID] {
		return false
	}
	if b.first.Grouping.IsBatch() {
		return s == b.first
	}
	return s.Grouping.Database.Pool == b.first.Grouping.Database.Pool
}

// Add counts an event that joins.
func (b *GroupBuilder) Add(e *Event) {
	b.ids[e.ID] = true
	if e.Extra != nil {
		b.bytes += len(e.Data)
	}
}

// Pass counts an event that is left for later.
func (b *GroupBuilder) Pass() { b.passed++ }

// Done reports whether the group is full, or the search has passed over too much.
func (b *GroupBuilder) Done() bool {
	n := len(b.ids)
	return n >= b.size || b.bytes >= MaxGroupBytes || b.passed > passAtFirst+passForEach*n
}
