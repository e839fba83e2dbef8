package txscope

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Func is the work of a transaction.
type Func func(context.Context, driver.Tx) error

// Source is where a call gets its transaction.
type Source = driver.Source

var errNoWork = errors.New("bus: a transaction needs a function to run, and fn is nil")

// Transact runs fn in a transaction from the source and commits it, or runs fn
// in a savepoint if the context already has that transaction open.
func Transact(ctx context.Context, source Source, fn Func) error {
	s, err := newScope(ctx, source)
	if source.Given != nil && (err != nil || s.depth == 0) {
		defer source.Given.Rollback(context.WithoutCancel(ctx)) //nolint:errcheck // fails only if the transaction has already ended
	}
	switch {
	case err != nil:
		return err
	case fn == nil:
		return errNoWork
	case ctx.Err() != nil:
		return cannotBegin(ctx.Err())
	case s.depth > 0:
		return s.runSavepoint(fn)
	}
	place, err := admit(ctx, s.transaction.bus, s.transaction.work.Deliveries, source)
	if err != nil {
		return err
	}
	defer place.Leave()
	if source.Given != nil {
		place.Adopt(source.Given)
		s.transaction.work.Tx = source.Given
		return s.runAndCommit(fn, place, func() bool { return ctx.Err() == nil })
	}

	// The context may end the transaction only until the commit begins. A commit
	// cut off halfway may still succeed, and its events would be lost.
	untilCommit, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	detach := context.AfterFunc(ctx, cancel)
	defer detach()
	tx, err := place.Begin(untilCommit)
	if err != nil {
		return cannotBegin(cmp.Or(ctx.Err(), err))
	}
	defer tx.Rollback(context.WithoutCancel(ctx)) //nolint:errcheck // fails only if the transaction has already ended
	s.transaction.work.Tx, s.transaction.work.Pool = tx, source.Pool
	return s.runAndCommit(fn, place, detach)
}

// runAndCommit runs fn and commits, unless mayCommit reports that the context
// has ended. The caller rolls the database's transaction back.
func (s *Scope) runAndCommit(fn Func, place driver.Place, mayCommit func() bool) error {
	t := s.transaction
	defer s.lockAndEnd(driver.ErrAborted) // for a failure or a panic; after the commit it does nothing
	if err := fn(s, t.work.Tx); err != nil {
		return err
	}

	// A Publish on another goroutine waits for this lock, and so for the outcome.
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := s.prepareCommit(mayCommit); err != nil {
		return err
	}
	err := place.Commit(context.WithoutCancel(s), t.work.Tx)
	s.end(err)
	if err != nil {
		return cannotCommit(err)
	}
	return nil
}

// prepareCommit is the last step before a whole transaction commits. It needs transaction.mu.
func (s *Scope) prepareCommit(mayCommit func() bool) error {
	switch {
	case s.aborted():
		return driver.ErrAborted
	case s.transaction.depth > 0:
		return cannotCommit(errors.New("a nested Transact is still running; wait for its goroutine"))
	case s.transaction.inDoubt:
		return cannotCommit(errors.New("a nested Join failed after its work had succeeded, or while that ran, so its events may not match its rows; do what can fail inside within"))
	case s.transaction.mixed:
		return cannotCommit(ErrMixed)
	case !mayCommit():
		return cannotCommit(s.Err())
	}
	if err := s.transaction.prepareCommit(context.WithoutCancel(s)); err != nil {
		return cannotCommit(err)
	}
	s.state = suspended
	return nil
}

// end gives a whole transaction its outcome, which is nil after a commit, unless it has one. It needs transaction.mu.
func (s *Scope) end(outcome error) {
	if s.state >= succeeded {
		return
	}
	s.state = succeeded
	if outcome != nil {
		s.state = failed
	}
	s.transaction.end(s.Context, outcome)
}

func (s *Scope) lockAndEnd(outcome error) {
	s.transaction.mu.Lock()
	defer s.transaction.mu.Unlock()
	s.end(outcome)
}

func cannotBegin(cause error) error  { return fmt.Errorf("bus: beginning a transaction: %w", cause) }
func cannotCommit(cause error) error { return fmt.Errorf("bus: committing: %w", cause) }
