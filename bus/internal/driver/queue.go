package driver

import (
	"context"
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
	Elsewhere   bool // it runs in another process, and gets no workers here

	// Dropped counts events lost to a full AtMostOnce queue or to Unsubscribe.
	// It may be called under a lock.
	Dropped func(n int)
	// Crowded reports that the backlog has reached HighWaterMark. It logs, at a
	// bounded rate, so it must not be called under a lock.
	Crowded func(backlog int)
}

// Subscription is a client's interest in a topic. A store gives the same
// pointer back with each delivery.
type Subscription struct {
	Topic       string
	FormerNames []string // stored events and subscriptions may bear these
	FromOldest  bool     // if new to the store, it starts at the oldest retained event

	// Handle is for the bus alone.
	Handle func(ctx context.Context, e *Event, attempt int) error
}

// Queue is one client's share of a store.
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

// Worker hands out one event at a time, to one goroutine. Events with one key
// are never with two workers of a client at once.
//
// After each delivery the bus calls Done, Retry or Bury, or nothing if Stop has
// run out of time. An error from those three means that nothing was recorded:
// the event comes again, with the same attempt number.
type Worker interface {
	// Next waits for a delivery, through any outage, and returns nil when the
	// bus stops. The delivery is valid, and for Flush still running, until Next
	// is called again.
	Next(context.Context) *Delivery
	// Done acknowledges the delivery and, in the same step, releases the events
	// that its attempt held. The bus reuses the slice.
	Done(ctx context.Context, held []*Event) error
	// Retry hands the event out again after the wait, before any later event
	// with its key.
	Retry(ctx context.Context, failure Failure, wait time.Duration) error
	// Bury makes the event a dead letter.
	Bury(context.Context, Failure) error
}

// Delivery is one attempt at one event for one client.
type Delivery struct {
	Client       string
	Event        *Event
	Subscription *Subscription
	Attempt      int  // from 1; a redriven event starts again
	Last         bool // the store gives no further attempt, whatever the client's policy

	// Err says why no handler can take the event. The bus buries it unread, so
	// Subscription may be nil.
	Err error
	// Claim is the store's own, for recognising the delivery in a UnitOfWork.
	Claim any
}

// Failure is what went wrong in an attempt.
type Failure struct {
	Err   error  // for errors.Is and errors.As
	Text  string // Err's text, cut to a bounded length; any bytes
	Stack string // after a panic
}
