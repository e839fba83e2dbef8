package txscope

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// Bus is the part of a bus that its transactions use.
type Bus struct {
	Store    driver.Store
	Released func(...*driver.Event) // tells the observers
	Stopping *atomic.Bool
	Open     notify.WaitGroup // the transactions that have staged events, which Stop waits for
}

// transaction is one database transaction and the events staged in it.
type transaction struct {
	mu         sync.Mutex // guards all of this, and the state of its scopes
	work       driver.UnitOfWork
	bus        *Bus          // the handler's, or the first one published to
	finish     driver.Finish // set once the store has prepared the commit
	delaysStop bool          // it is counted in bus.Open
	savepoints int           // ever made, which numbers them
	depth      int           // savepoints that are open
	inDoubt    bool          // its events may not match its rows, so it must not commit
	mixed      bool          // it has marks of a batch whose work was skipped, so it must not commit
	rolledBack bool
}

func (t *transaction) delaysStopOf(b *Bus) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.delaysStop && t.bus == b
}

// The methods below need t.mu.

// stage keeps the event until the transaction ends.
func (t *transaction) stage(ctx context.Context, b *Bus, e *driver.Event) error {
	if t.bus != nil && t.bus != b {
		return fmt.Errorf("bus: the publisher of %q is on another bus than this transaction; a transaction publishes to one bus", e.Topic)
	}
	if !t.delaysStop {
		// Count before reading Stopping: then either Stop waits for this transaction, or this sees Stop.
		b.Open.Add(1)
		if b.Stopping.Load() && !t.work.InHandler() {
			b.Open.Add(-1)
			return driver.ErrStopped
		}
		t.bus, t.delaysStop = b, true
	}
	if err := b.Store.Stage(ctx, &t.work, e); err != nil {
		return err
	}
	t.work.Events = append(t.work.Events, e)
	return nil
}

func (t *transaction) mark(ctx context.Context, deliveries []*driver.Delivery) (first []*driver.Delivery, err error) {
	if !t.work.InHandler() || len(deliveries) == 0 {
		return nil, errOnceOutsideHandler
	}
	first, err = t.bus.Store.Once(ctx, &t.work, deliveries)
	if err != nil {
		return nil, err
	}
	t.work.Marks = append(t.work.Marks, first...)
	return first, nil
}

// prepareCommit involves the store if the transaction is in a handler or has published.
func (t *transaction) prepareCommit(ctx context.Context) (err error) {
	if t.bus != nil {
		t.finish, err = t.bus.Store.PrepareCommit(ctx, &t.work)
	}
	return err
}

// end releases the events if the outcome is nil, and otherwise drops them.
func (t *transaction) end(ctx context.Context, outcome error) {
	if t.finish != nil && !t.finish(ctx, outcome) {
		go t.releaseLater() // bus.Open still counts the transaction, so Stop waits for this
		return
	}
	t.afterFinish(outcome)
}

// releaseLater goes on with a release that the caller had no time to wait for. It takes t.mu itself.
func (t *transaction) releaseLater() {
	t.finish(context.Background(), nil)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.afterFinish(nil)
}

func (t *transaction) afterFinish(outcome error) {
	if outcome != nil {
		t.rolledBack = true
		t.abortSince(position{})
	} else if t.bus != nil {
		t.bus.Released(t.work.Events...)
		t.work.Events = nil
	}
	if t.delaysStop {
		t.delaysStop = false
		t.bus.Open.Add(-1)
	}
}

// position is how much a transaction has staged at some moment.
type position struct {
	events  int
	marks   int
	inDoubt bool
}

func (t *transaction) position() position {
	return position{len(t.work.Events), len(t.work.Marks), t.inDoubt}
}

// abortSince drops the events and the Once marks that came after the position.
func (t *transaction) abortSince(p position) {
	events, marks := min(p.events, len(t.work.Events)), min(p.marks, len(t.work.Marks))
	undone := t.work
	undone.Events, undone.Marks = t.work.Events[events:], t.work.Marks[marks:]
	if len(undone.Events) > 0 || len(undone.Marks) > 0 {
		t.bus.Store.Abort(&undone)
	}
	t.work.Events, t.work.Marks = t.work.Events[:events:events], t.work.Marks[:marks:marks]
	t.inDoubt = t.inDoubt && p.inDoubt
}
