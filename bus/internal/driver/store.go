package driver

import (
	"context"
	"log/slog"
	"reflect"
)

// Store keeps events and hands them out. One Store serves one bus, and all its
// methods may be called at the same time.
//
// The bus calls Attach first. It may then make queues, publish and use [Admin]
// before Start. To stop, started or not, it calls BeginStop, Drain and Close.
// A store starts no goroutine before it is needed, and Close waits for all of them.
type Store interface {
	// Attach gives the store to a bus, and refuses a second one.
	Attach(*slog.Logger, Dropped) error

	// Encoder returns how to encode the topic's payloads, or nil if the store keeps them as Go values.
	Encoder(topic string, payload reflect.Type) EncodeFunc

	// Queue returns the queue of a client. It does no I/O: a client that never
	// subscribes leaves no trace in a durable store.
	Queue(Client) (Queue, error)

	// Start runs after the wiring checks, before the first worker is made. Its
	// context covers only the call.
	Start(context.Context) error

	// Publish releases one event, after a short wait for capacity if need be. An
	// error means that the event reached nobody, so a write under way is seen
	// through even if the context ends.
	Publish(context.Context, *Event) error

	// Stage reserves capacity for an event that the unit of work releases later,
	// and never waits for it. If the work has a transaction, a durable store
	// refuses one on another database. On success the bus adds the event to Events.
	Stage(context.Context, *UnitOfWork, *Event) error

	// Once marks the deliveries, whose IDs differ, as done within the work's transaction.
	// It returns, in order, those that had no mark yet, and the bus adds them to the work's Marks.
	Once(context.Context, *UnitOfWork, []*Delivery) (first []*Delivery, err error)

	// UndoOnce removes marks that Once has made, for events that did not run after all.
	UndoOnce(context.Context, *UnitOfWork, []*Delivery) error

	// PrepareCommit is the last use of the work's transaction before its commit, and
	// a durable store writes the events there. It refuses if one of the work's deliveries has
	// passed to another process. After an error the bus rolls back and calls Abort.
	PrepareCommit(context.Context, *UnitOfWork) (Finish, error)

	// Abort forgets the events and the Once marks of work that failed. For a
	// savepoint, the work lists only what was added since.
	Abort(*UnitOfWork)

	// Flush waits until nothing due is queued or running for the clients that
	// have workers here.
	Flush(context.Context) error

	// BeginStop makes a durable store start no more attempts. Memory keeps delivering, as its queues would be lost.
	BeginStop()

	// Drain waits until the other events are handled, and no attempt is running.
	// Whatever it returns, Worker.Next gives nil from then on.
	Drain(context.Context) error

	// Close gives up claims and ends the store's goroutines. When Stop has run
	// out of time, the context is over and handlers may still be running.
	// Reading through Admin keeps working afterwards.
	Close(context.Context) error

	Admin
}

// Finish tells a store the outcome of a commit that it has prepared. With nil
// it releases the events, and after an error the bus calls Abort. A Finish may be nil.
//
// A release may wait for earlier commits. If the context ends first, Finish returns
// false, and the bus calls it once more, with a context that does not end.
type Finish func(ctx context.Context, outcome error) (done bool)

// EncodeFunc returns the JSON of the payload that its argument points to.
type EncodeFunc = func(payload any) ([]byte, error)

// Dropped counts events that this process has dropped for a client, which need
// not run here. It may be called under a lock.
type Dropped func(client string, n int)

// UnitOfWork keeps staged events until it succeeds. It is a transaction, a
// handler's attempt, or a transaction within an attempt.
type UnitOfWork struct {
	Tx         Tx          // nil for an attempt
	Pool       Pool        // what Tx was begun on; nil if the app began it
	Deliveries []*Delivery // those whose work it is; none outside a handler, and several for a group
	Outer      *UnitOfWork // the transaction around this one; only its Tx, Pool and Outer may be read
	Events     []*Event    // in publish order
	Marks      []*Delivery // those that Once has marked in Tx
	Shared     bool        // further events of a group are about to run in Tx, so the bus never leaves it idle for long
	Handles    bool        // the commit is the end of the deliveries' handlers, so a store may acknowledge them in Tx
	Joined     bool        // the app commits Tx, and may do anything before it reports the outcome
	Checked    bool        // a durable store has found Tx to be on its database

	// With these a durable store follows savepoints that the app makes by itself.
	// Standing has the events that no such rollback has undone so far. Commit
	// removes the Undone ones from Events.
	Standing []Numbered
	Undone   map[*Event]bool
}

// InHandler reports whether the work is a handler's.
func (w *UnitOfWork) InHandler() bool { return len(w.Deliveries) > 0 }

// Numbered is an event with its place in a transaction.
type Numbered struct {
	Event  *Event
	Number int64
}
