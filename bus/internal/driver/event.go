package driver

import (
	"cmp"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"
)

// Event is an event as stores see it. All subscribers share it, so nothing may
// change it once it is released. Its size decides what a publish costs in
// memory, which is why the rarer parts are behind pointers.
type Event struct {
	*Origin
	ID       ID
	Key      string // never empty; any bytes
	UnixNano int64  // when it was published

	// Payload points to the Go value. It is nil on a store that encodes.
	Payload any

	// Chain is nil for the first event of a flow; read it through Ancestry.
	Chain *Chain

	// Extra is never nil on a store that encodes. In memory it is nil for an
	// event published without options.
	*Extra
}

// Chain is where an event stands in its flow.
type Chain struct{ Cause, Flow ID }

// Ancestry returns the event's cause, which may be zero, and its flow.
func (e *Event) Ancestry() Chain {
	if e.Chain == nil {
		return Chain{Flow: e.ID}
	}
	return *e.Chain
}

// Delayed reports whether the event was published with a delay.
func (e *Event) Delayed() bool { return e.Extra != nil && !e.Due.IsZero() }

// ChangesTimer reports whether the event sets or cancels a timer. It takes no capacity.
func (e *Event) ChangesTimer() bool { return e.Extra != nil && e.Timer != nil }

// Cancels reports whether this is no event for subscribers, but only the end of a timer.
func (e *Event) Cancels() bool { return e.ChangesTimer() && e.Timer.Cancel }

// NeedsRoom reports whether a full backlog refuses the event. It does refuse
// a timer, or those that fall due could make a queue grow without bound.
func (e *Event) NeedsRoom() bool { return !e.ChangesTimer() || !e.Timer.Cancel && !e.Timer.Renewed }

// PublishedAt returns UnixNano as a time.
func (e *Event) PublishedAt() time.Time { return time.Unix(0, e.UnixNano) }

// Origin is what all events of one publisher have in common.
type Origin struct {
	Topic, Source string

	// These three are not stored, so an event that was read back lacks them.
	TopicNames []string   // with its former names and those of its older versions; the oldest version's come last
	FirstTopic string     // the name of the oldest topic that Topic upgrades, or else its own
	Encode     EncodeFunc // nil unless the topic has its own encoding

	// Route is where a store may cache its record of the topic, under its own lock.
	Route any

	// Rank is for package loop alone.
	Rank atomic.Int32
}

// IdempotencyScope returns the name within which the events' idempotency keys are
// unique. All versions of a topic share it, as a repeat may come from a newer replica.
func (o *Origin) IdempotencyScope() string { return cmp.Or(o.FirstTopic, o.Topic) }

// Extra is the part of an event that many events lack.
type Extra struct {
	Data           []byte            // the payload's JSON, on a store that encodes
	Headers        map[string]string // names as for topics; values are UTF-8
	Due            time.Time         // zero unless the event is delayed
	IdempotencyKey string            // unique within IdempotencyScope; any bytes
	ChosenID       bool              // the caller chose the ID, so it may come again

	// These two are not stored with the event.
	Timer     *Timer
	KeepKeyTo time.Time // a durable store remembers the idempotency key for its window from then, if that is later than now

	// Repeat is set by the store, before it reports the event as released, when
	// it leaves the event out because of its idempotency key.
	Repeat bool
}

// Timer is what an event does to its topic's pending event of that name: it takes its
// place, unless it only cancels it. An event that sets a timer is always delayed.
type Timer struct {
	Name    string // any bytes
	Cancel  bool
	Renewed bool // its publisher sets it again at each start, and has only one. So memory may lose it without a word, and it needs no room
}

// JSON returns the payload for people to read. Stored bytes come back as they
// are, valid or not. A value that JSON cannot express becomes a JSON string.
func (e *Event) JSON() []byte {
	if e.Payload == nil {
		return e.Data
	}
	encode := e.Encode
	if encode == nil {
		encode = json.Marshal
	}
	data, err := encode(e.Payload)
	if err != nil {
		data, _ = json.Marshal(fmt.Sprintf("not shown: %v", err))
	}
	return data
}
