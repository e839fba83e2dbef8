package bus

import (
	"context"
	"fmt"
	"sync"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// transaction is one database transaction and the events staged in it.
type transaction struct {
	mu         sync.Mutex // guards all of this, and the state of its txScopes
	work       driver.UnitOfWork
	bus        *Bus // the handler's, or the first one published to
	delaysStop bool // it is counted in bus.transactions
	savepoints int  // ever made, which numbers them
	depth      int  // savepoints that are open
	rolledBack bool
}

// newTransaction ties the transaction to the running handler, if there is one.
func newTransaction(s scope) (*transaction, error) {
	t := &transaction{work: driver.UnitOfWork{Outer: s.openTransaction()}}
	if s.attempt == nil {
		return t, nil
	}
	delivery, err := s.attempt.delivery()
	if delivery != nil {
		t.work.Delivery, t.bus = delivery, s.attempt.client().bus
	}
	return t, err
}

// stage keeps the event until the transaction ends. It needs t.mu.
func (t *transaction) stage(ctx context.Context, b *Bus, e *driver.Event) error {
	if t.bus != nil && t.bus != b {
		return fmt.Errorf("bus: the publisher of %q is on another bus than this transaction; a transaction publishes to one bus", e.Topic)
	}
	if !t.delaysStop {
		// Count before reading stopping: then either Stop waits for this transaction, or this sees Stop.
		b.transactions.Add(1)
		if b.stopping.Load() && t.work.Delivery == nil {
			b.transactions.Add(-1)
			return ErrStopped
		}
		t.bus, t.delaysStop = b, true
	}
	if err := b.store.Stage(ctx, &t.work, e); err != nil {
		return err
	}
	t.work.Events = append(t.work.Events, e)
	return nil
}

func (t *transaction) delaysStopOf(b *Bus) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.delaysStop && t.bus == b
}

func (t *transaction) markOnce(ctx context.Context) (first bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.work.Delivery == nil {
		return false, errOnceOutsideHandler
	}
	first, err = t.bus.store.Once(ctx, &t.work)
	if first && err == nil {
		t.work.Once = true
	}
	return first, err
}

// commit goes through the store if the transaction is in a handler or has published. It needs t.mu.
func (t *transaction) commit(ctx context.Context) error {
	if t.bus == nil {
		return t.work.Tx.Commit(ctx)
	}
	if err := t.bus.store.Commit(ctx, &t.work); err != nil {
		return err
	}
	t.bus.observers.released(t.work.Events...)
	t.work.Events = nil
	return nil
}

// abortSince returns the work to an earlier number of events and Once mark. It needs t.mu.
func (t *transaction) abortSince(events int, once bool) {
	events = min(events, len(t.work.Events))
	undone := t.work
	undone.Events, undone.Once = t.work.Events[events:], t.work.Once && !once
	if len(undone.Events) > 0 || undone.Once {
		t.bus.store.Abort(&undone)
	}
	t.work.Events, t.work.Once = t.work.Events[:events:events], once
}
