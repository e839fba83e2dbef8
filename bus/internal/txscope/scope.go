package txscope

import (
	"context"
	"errors"
	"reflect"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Key is the key under which a context yields its innermost *[Scope], or else its [Attempt].
type Key struct{}

// Attempt is a call of a handler, as the transactions within it see it.
type Attempt interface {
	// Deliveries returns what the handler was called for, which is several for a batch, and its
	// bus. They do not change later. It returns none if the attempt has ended.
	Deliveries() ([]*driver.Delivery, *Bus, error)
	Failed() bool
	// RecordOnce tells the attempt whether a Once runs its work or skips it.
	RecordOnce(runs bool)
	// RecordMixed tells the attempt that only some of its events have marks, so that it must not succeed.
	RecordMixed()
}

// Scope is the context of a whole transaction, or of a savepoint in one.
// Its exported methods, apart from those of a context, work on a nil Scope.
type Scope struct {
	context.Context
	transaction *transaction
	enclosing   *Scope
	attempt     Attempt
	depth       int // 0 for the whole transaction
	state       state
}

type state uint8

const (
	open      state = iota
	suspended       // a joined transaction whose work has not begun, or whose commit is under way
	succeeded       // a later Publish goes to the enclosing transaction or attempt, if any
	failed          // a later Publish gets ErrAborted
)

var errSuspended = errors.New("bus: this context is that of Join, but outside the work that it runs within the transaction; do this in that work, or after Join has returned")

// Value implements context.Context.
func (s *Scope) Value(key any) any {
	if key == (Key{}) {
		return s
	}
	return s.Context.Value(key)
}

// around returns the work that the context belongs to. Either part may be nil, and may have ended.
func around(ctx context.Context) (*Scope, Attempt) {
	switch work := ctx.Value(Key{}).(type) {
	case *Scope:
		return work, work.attempt
	case Attempt:
		return nil, work
	}
	return nil, nil
}

// newScope returns the scope for a call: a savepoint if the context has an open
// transaction from the source, and otherwise a whole transaction that has no Tx yet.
func newScope(ctx context.Context, source Source) (*Scope, error) {
	s := &Scope{Context: ctx}
	s.enclosing, s.attempt = around(ctx)
	parent, err := s.enclosing.findOpen(source)
	if err != nil {
		return nil, err
	}
	if parent != nil {
		s.transaction, s.depth = parent.transaction, parent.depth+1
		return s, nil
	}
	s.transaction = &transaction{work: driver.UnitOfWork{Outer: s.enclosing.OpenWork()}}
	if s.attempt != nil {
		s.transaction.work.Deliveries, s.transaction.bus, err = s.attempt.Deliveries()
	}
	return s, err
}

// findOpen returns the open scope, at or around s, whose transaction is from the source.
// It refuses a pool that may be on the database of an open transaction without being
// the same pool: a second transaction there would not be atomic with the first, and might wait for it.
func (s *Scope) findOpen(source Source) (*Scope, error) {
	for ; s != nil; s = s.enclosing {
		work := &s.transaction.work
		switch state := s.currentState(); {
		case state == failed:
			return nil, driver.ErrAborted
		case state == suspended:
			return nil, errSuspended
		case state == succeeded:
		case source.Given != nil:
			if work.Tx.ID() == source.Given.ID() {
				return s, nil
			}
		case work.Pool == source.Pool:
			return s, nil
		case work.Pool == nil:
			return nil, errors.New("bus: inside TransactWith or Join, a database cannot be matched to the open transaction; nest with TransactWith or Join and the same tx, and use MarkOnce for Once")
		case reflect.TypeOf(work.Pool) != reflect.TypeOf(source.Pool):
			return nil, errors.New("bus: a transaction of pgx and one of database/sql cannot nest; use the open one, or give the second a context from outside it so that it commits by itself")
		}
	}
	return nil, nil
}

func (s *Scope) currentState() state {
	s.transaction.mu.Lock()
	defer s.transaction.mu.Unlock()
	return s.state
}

func (s *Scope) currentPosition() position {
	s.transaction.mu.Lock()
	defer s.transaction.mu.Unlock()
	return s.transaction.position()
}

// Attempt returns the call of a handler that the scope is in, or nil.
func (s *Scope) Attempt() Attempt {
	if s == nil {
		return nil
	}
	return s.attempt
}

// OpenWork returns the innermost transaction, at or around s, that has not ended, or nil.
func (s *Scope) OpenWork() *driver.UnitOfWork {
	for ; s != nil; s = s.enclosing {
		if s.currentState() < succeeded {
			return &s.transaction.work
		}
	}
	return nil
}

// DelaysStopOf reports whether the scope is within a transaction that the bus's Stop waits for.
func (s *Scope) DelaysStopOf(b *Bus) bool {
	for ; s != nil; s = s.enclosing {
		if s.transaction.delaysStopOf(b) {
			return true
		}
	}
	return false
}

// Stage keeps the event in the innermost scope that has not succeeded, and reports whether there is one.
func (s *Scope) Stage(ctx context.Context, b *Bus, e *driver.Event) (staged bool, err error) {
	return s.inInnermost(func(t *transaction) error { return t.stage(ctx, b, e) })
}

// inInnermost calls fn, under its lock, with the transaction of the innermost scope that has not succeeded.
func (s *Scope) inInnermost(fn func(*transaction) error) (found bool, err error) {
	for ; s != nil && !found; s = s.enclosing {
		found, err = s.unlessSucceeded(fn)
	}
	return found, err
}

func (s *Scope) unlessSucceeded(fn func(*transaction) error) (found bool, err error) {
	s.transaction.mu.Lock()
	defer s.transaction.mu.Unlock()
	switch {
	case s.state == succeeded:
		return false, nil
	case s.aborted():
		return true, driver.ErrAborted
	case s.state == suspended:
		return true, errSuspended
	}
	return true, fn(s.transaction)
}

// aborted needs transaction.mu.
func (s *Scope) aborted() bool {
	return s.state == failed || s.transaction.rolledBack || s.attempt != nil && s.attempt.Failed()
}
