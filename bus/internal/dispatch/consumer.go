package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// ErrClaimLost is a store's refusal to record the work of an attempt whose message may have passed to another process.
var ErrClaimLost = errors.New("bus: this process was out of touch with the store, or that has had a failover, so its claim on the event may have passed to another")

// Consumer is what a store gives the dispatcher of one client. R is the store's own record of a message.
type Consumer[R any] interface {
	// Fetch returns unsettled messages that follow those it has already returned,
	// in order within each partition. It does not wait for new ones: the store
	// calls [Dispatcher.Wake] when it has some. One call runs at a time.
	Fetch(context.Context, Request) (Batch[R], error)
	// Settle records the outcomes, in order, and releases their events with them. Several
	// are those of a group: they have one action, and only the first has events.
	// After an error they may or may not be recorded. Workers call it at the same time.
	Settle(context.Context, []Settlement[R]) error
}

// Request says what to fetch.
type Request struct {
	// Rewind lists partitions that start again from their first unsettled message.
	// Others may be read again too, as the dispatcher skips what it has had.
	Rewind []int
}

// Batch is the result of a fetch.
type Batch[R any] struct {
	Messages []*Message[R]
	More     bool // another fetch may find more, without a Wake
}

// Message is one event in one client's queue.
type Message[R any] struct {
	Event        *driver.Event
	Subscription *driver.Subscription
	Err          error // if set, no handler can take the event, and it becomes a dead letter
	Unroutable   bool  // only another process has a handler for it, so its key waits

	Partition int
	Seq       int64     // its place in the client's queue, from 1
	Version   [2]int64  // any two numbers that differ when the store uses a Seq again, as a replay does
	OrderKey  string    // messages with one OrderKey, which share a partition, run in order
	Size      int       // in bytes, for the read-ahead limit
	Attempts  int       // recorded so far
	RetryAt   time.Time // zero unless an attempt has failed
	Crashes   int       // the mark that the store has for it; see crash.go
	Ref       R

	// The rest is the dispatcher's, under its lock.
	next        *Message[R] // in its key's queue
	state       state
	countedIn   *usage  // the limit that it counts against, until a worker takes it
	parked      *parked // set if it is only a placeholder
	postponedTo time.Time
	stalled     bool // it is first of its key, and the messages behind it are parked
	needsReload bool // the store's record may differ from this, so fetch it again before another attempt
	deleted     bool // the store no longer has it
	begun       bool // the store has been told of its one AtMostOnce attempt; only its worker uses this
	owedAttempt bool // recording that has deleted it from the store, which must not count as a drop yet
}

type state uint8

const (
	queued    state = iota // in its key's queue, and not with a worker
	running                // with a worker, until that asks for the next
	forgotten              // left to the store, from which it may come again
	done                   // handled, dead, or counted as dropped
)

func (m *Message[R]) isForgotten() bool { return m.state == forgotten }

// isGone reports whether a running message has left the store.
func (m *Message[R]) isGone() bool { return m.deleted && !m.owedAttempt || m.state == done }

func (m *Message[R]) isBatched() bool {
	return m.Subscription != nil && m.Subscription.Grouping != nil && m.Subscription.Grouping.IsBatch()
}

// Settlement is the outcome for one message. For a Retry or a Snooze, the message has its new RetryAt.
type Settlement[R any] struct {
	*Message[R]
	driver.Outcome
	// Mark is what to store as the message's Crashes, for driver.Mark and driver.Unmark. An Unmark may
	// come during or after the attempt's outcome, so it only ever lowers the mark, and reads no RetryAt.
	Mark int
	// Immediate is set for an Ack that must be stored before Settle returns.
	Immediate bool
}

// Health is what a store that can be down tells the outage rule.
type Health interface {
	// LastOutage returns when the store last found its database down.
	LastOutage(context.Context) time.Time
	// Caused reports whether a handler's error came from that database, given the last outage.
	Caused(ctx context.Context, err error, lastOutage time.Time) bool
}

// Options says how to dispatch for one client.
type Options[R any] struct {
	driver.Client
	Clock      driver.Clock // the default is the real one
	Partitions int          // numbered from 0; the default is 1
	ReadAhead  ReadAhead
	InOrder    bool       // a group that shares a transaction passes over no older message
	Health     Health     // nil if the store cannot be down
	Isolation  *Isolation // nil if the store does not outlive a crash

	// Refetch, if set, returns those of the messages that are still unsettled, as Fetch would, in any order. It
	// lets the dispatcher park messages. Without it, those behind a waiting one stay in the read-ahead.
	Refetch func(ctx context.Context, seqs []int64) ([]*Message[R], error)
	// Obsolete, if set, is called just before an attempt. If it returns true, the message is
	// dropped unhandled, as when it is the oldest of an AtMostOnce backlog that is over its limit.
	Obsolete func(*Message[R]) bool
	// Finished, if set, hears of a message that has left a worker for good, once the bus has counted and logged that.
	Finished func(*Message[R])
}

// ReadAhead is the number of messages or bytes, fetched and not yet started, at which fetching
// pauses. With Options.Refetch, as much again is kept of the messages that wait for a retry.
type ReadAhead struct {
	Messages, Bytes int

	// OnDemand replaces the limit, for a store whose Fetch is quick and cannot fail. A worker
	// that has nothing to run then calls Fetch itself, and Run is not needed.
	OnDemand bool
}
