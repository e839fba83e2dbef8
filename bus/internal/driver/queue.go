package driver

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"
)

// AllTopics is the topic of a subscription to everything. A client that has
// one has no other.
const AllTopics = "*"

// Client describes the owner of a queue.
type Client struct {
	Name        string
	FormerNames []string
	Workers     int
	MaxBacklog  int
	AtMostOnce  bool // when its queue is full it loses the event, and the publisher goes on
	PerProcess  bool // likewise; and each process has a queue of its own, of which nothing is stored
	Elsewhere   bool // it runs in another process, and gets no workers here
	// Off is set along with Elsewhere, and only on a durable store. Subscribe then only declares the topics.
	// The store switches the client off once no running process has it on: it keeps what is queued or
	// dead, and queues and counts nothing more. The next Subscribe that is not Elsewhere switches it on.
	Off bool

	// Dropped counts events lost to a full queue or to Unsubscribe.
	// It may be called under a lock.
	Dropped func(n int)
	// Probing hears when so many events have failed in a row that new ones start
	// only as probes, and when that ends. It may be called under a lock.
	Probing func(bool)
}

// Subscription is a client's interest in a topic. A store gives the same
// pointer back with each delivery.
type Subscription struct {
	Topic       string
	FormerNames []string // stored events and subscriptions may bear these
	FromOldest  bool     // if new to the store, it starts at the oldest retained event

	Handler
}

// Handler is set before the client has workers, or else before the store hears of the subscription.
type Handler struct {
	// Handle is for the bus alone.
	Handle func(ctx context.Context, e *Event, attempt int) error
	// Grouping is nil for a handler that gets each event by itself.
	Grouping *Grouping
}

// Names returns all names under which the topic's events may be stored.
func (s *Subscription) Names() []string { return append([]string{s.Topic}, s.FormerNames...) }

// Subscriptions is a client's subscriptions in this process, under each of their names.
type Subscriptions map[string]*Subscription

// Add adds the subscriptions.
func (all Subscriptions) Add(subscriptions ...*Subscription) {
	for _, s := range subscriptions {
		for _, name := range s.Names() {
			all[name] = s
		}
	}
}

// Remove removes the subscriptions.
func (all Subscriptions) Remove(subscriptions ...*Subscription) {
	maps.DeleteFunc(all, func(_ string, s *Subscription) bool { return slices.Contains(subscriptions, s) })
}

// For returns the subscription that takes the topic's events, or nil.
func (all Subscriptions) For(topic string) *Subscription { return cmp.Or(all[topic], all[AllTopics]) }

// Queue is one client's subscriptions and events in a store.
type Queue interface {
	// Subscribe adds subscriptions together. One that a durable store already
	// knows goes on where it stopped.
	Subscribe(context.Context, ...*Subscription) error
	// Unsubscribe drops what is queued for the subscription, and waits for no handler.
	Unsubscribe(context.Context, *Subscription) error
	// Worker is called Client.Workers times, once the bus has started and the
	// client has a subscription.
	Worker() Worker
}

// Worker hands out one event or one group at a time, to one goroutine of the bus.
// Events with one key are never with two workers of a client at once.
type Worker interface {
	// Next waits for a delivery, through any outage, and returns nil once the
	// store has stopped delivering. The delivery is valid, and for Flush still
	// running, until Next is called again.
	Next(context.Context) *Delivery
	// IsOutage reports whether the store, and not the handler, is why the attempt failed.
	IsOutage(ctx context.Context, cause error) bool
	// Settle records what the bus has decided about the first delivery that has no outcome
	// yet. After an error the event comes again, with the same attempt number.
	// In a group, only an Ack that was recorded may be followed by another outcome.
	Settle(context.Context, Outcome) error

	Grouper
}

// Delivery is one attempt at one event for one client.
type Delivery struct {
	Client       string
	Event        *Event
	Subscription *Subscription
	Attempt      int // from 1; a redriven event starts again

	// Err says why no handler can take the event. The bus makes it a dead letter
	// unread, so Subscription may be nil.
	Err error
	// Claim lets the store recognise the delivery in a UnitOfWork. If there is
	// none, an Ack without events records nothing, and may be left out.
	Claim any
}

// Outcome is what to do with a delivered event.
type Outcome struct {
	Action  Action
	More    int           // for Ack and Snooze: how many of the group's next deliveries share the outcome
	Events  []*Event      // for Ack: what the attempt staged, to release in the same step; the bus reuses the slice
	Failure Failure       // for Retry, Snooze and GiveUp, and for an Ack that drops the event after a failed attempt
	Wait    time.Duration // for Retry, Snooze and Postpone
}

// DropsFailed reports whether the attempt has failed, and its client keeps no dead letters.
func (o *Outcome) DropsFailed() bool { return o.Action == Ack && o.Failure.Err != nil }

// Action is a kind of outcome.
type Action int

// The bus chooses among the first five, and a dispatcher adds the others.
const (
	Ack      Action = iota // remove the event from the queue
	Retry                  // count the attempt, and deliver again after the wait, before later events of its key
	Snooze                 // the same without counting, as the handler has asked with RetryAfter
	Postpone               // the same without storing anything, as the store is failing
	GiveUp                 // move the event to the dead letters
	Begin                  // make sure that the event never comes again, as its one AtMostOnce attempt is about to start
	Drop                   // remove the event without an attempt
	Mark                   // store the number of crashes that it will have seen if the coming attempt has no outcome
	Unmark                 // take that back, as the process is stopping
)

// Attempts returns how many attempts the action spends of an event that stays queued.
func (a Action) Attempts() int {
	if a == Retry {
		return 1
	}
	return 0
}

// Failure is what went wrong in an attempt.
type Failure struct {
	Err   error  // for errors.Is and errors.As
	Text  string // Err's text, cut to a bounded length; any bytes
	Stack string // after a panic
}

// maxBrief is small, as on JetStream one message has the last error of every partition.
const maxBrief = 1 << 10

// Brief returns the start of Text as valid UTF-8, which is what a waiting event keeps.
func (f Failure) Brief() string {
	if len(f.Text) <= maxBrief {
		return strings.ToValidUTF8(f.Text, "?")
	}
	return strings.ToValidUTF8(f.Text[:maxBrief-len("…")], "?") + "…"
}
