package bus

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/plugbus/plugbus/bus/internal/seam"
)

// transaction is one SQL transaction and the events that it holds.
type transaction struct {
	mu         sync.Mutex // guards all of this, and the state of its levels
	work       seam.Work
	bus        *Bus // the handler's, or the first one published to
	counted    bool // in bus.transactions, which Stop waits for
	savepoints int  // ever made, which numbers them
	depth      int  // savepoints that are open
	rolledBack bool
}

// level is the context of one call of Transact: a transaction's outermost, or a savepoint.
type level struct {
	context.Context
	tx        *transaction
	enclosing *level
	attempt   *attempt
	depth     int // 0 for the outermost
	state     state
}

func (l *level) Value(key any) any {
	if key == (scopeKey{}) {
		return l
	}
	return l.Context.Value(key)
}

func newTransaction(s scope) (*transaction, error) {
	t, a := &transaction{work: seam.Work{Outer: s.transaction()}}, s.attempt
	if a == nil {
		return t, nil
	}
	var err error
	if t.work.Delivery, err = a.delivery(); t.work.Delivery != nil {
		t.bus = a.client().bus
	}
	return t, err
}

// findOpen returns the open level, at or around l, whose transaction is on db or is own.
func (l *level) findOpen(db *sql.DB, own *sql.Tx) (*level, error) {
	for ; l != nil; l = l.enclosing {
		l.tx.mu.Lock()
		state, work := l.state, l.tx.work
		l.tx.mu.Unlock()
		switch {
		case state == failed:
			return nil, ErrAborted
		case state == open && (work.Tx == own || db != nil && work.DB == db):
			return l, nil
		case state == open && db != nil && work.DB == nil:
			return nil, errors.New("bus: inside TransactWith, a database cannot be matched to the open transaction; nest with TransactWith and the same tx")
		}
	}
	return nil, nil
}

// hold keeps the event until the transaction ends, and reports whether it did.
func (l *level) hold(ctx context.Context, b *Bus, e *seam.Event) (bool, error) {
	t := l.tx
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case l.state == succeeded:
		return false, nil
	case l.aborted():
		return false, ErrAborted
	case t.bus != nil && t.bus != b:
		return false, fmt.Errorf("bus: the publisher of %q is on another bus than this transaction; a transaction publishes to one bus", e.Topic)
	}
	if !t.counted {
		// Counting comes before looking, so either Stop waits or this sees Stop.
		b.transactions.add(1)
		if b.stopping.Load() && t.work.Delivery == nil {
			b.transactions.add(-1)
			return false, ErrStopped
		}
		t.bus, t.counted = b, true
	}
	if err := b.store.Hold(ctx, &t.work, e); err != nil {
		return false, err
	}
	t.work.Events = append(t.work.Events, e)
	return true, nil
}

// aborted needs tx.mu.
func (l *level) aborted() bool {
	return l.state == failed || l.tx.rolledBack || l.attempt != nil && l.attempt.state() == failed
}

func (t *transaction) holds(b *Bus) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counted && t.bus == b
}

func (t *transaction) markOnce(ctx context.Context) (first bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.work.Delivery == nil {
		return false, errOnceOutsideHandler
	}
	if first, err = t.bus.store.Once(ctx, &t.work); first && err == nil {
		t.work.Once = true
	}
	return first, err
}

// runOutermost runs fn and commits, unless mayCommit reports that the context
// has ended. The caller rolls the SQL transaction back.
func (l *level) runOutermost(fn func(context.Context, *sql.Tx) error, mayCommit func() bool) error {
	t := l.tx
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if l.state != succeeded {
			l.state, t.rolledBack = failed, true
			t.abortSince(0, false)
		}
		if t.counted {
			t.counted = false
			t.bus.transactions.add(-1)
		}
	}()
	if err := fn(l, t.work.Tx); err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	var err error
	switch {
	case l.aborted():
		return ErrAborted
	case t.depth > 0:
		err = errors.New("a nested Transact is still running; wait for its goroutine")
	case !mayCommit():
		err = l.Err()
	case t.bus == nil:
		err = t.work.Tx.Commit()
	default:
		if err = t.bus.store.Commit(context.WithoutCancel(l), &t.work); err == nil {
			t.bus.taps.released(t.work.Events...)
		}
	}
	if err != nil {
		return fmt.Errorf("bus: committing: %w", err)
	}
	l.state, t.work.Events = succeeded, nil
	return nil
}

// abortSince returns the work to an earlier number of events and Once mark. It needs t.mu.
func (t *transaction) abortSince(mark int, once bool) {
	mark = min(mark, len(t.work.Events))
	undone := t.work
	undone.Events, undone.Once = t.work.Events[mark:], t.work.Once && !once
	if len(undone.Events) > 0 || undone.Once {
		t.bus.store.Abort(&undone)
	}
	t.work.Events, t.work.Once = t.work.Events[:mark:mark], once
}
