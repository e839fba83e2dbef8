package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// txScope is the context of one call of Transact: a whole transaction, or a savepoint in one.
type txScope struct {
	context.Context
	transaction *transaction
	enclosing   *txScope
	attempt     *attempt
	depth       int // 0 for the whole transaction
	state       state
}

type txFunc func(context.Context, driver.Tx) error

// txSource is where a call gets its transaction: it begins one on a pool, or the app gives it one.
type txSource struct {
	pool  driver.Pool
	begin func(context.Context) (driver.Tx, error)
	given driver.Tx
}

func (s *txScope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// transact runs fn in a transaction from the source, or in a savepoint if the context already has one open.
func transact(ctx context.Context, source txSource, fn txFunc) error {
	around := scopeOf(ctx)
	s := &txScope{Context: ctx, enclosing: around.tx, attempt: around.attempt}
	parent, err := around.tx.findOpen(source)
	if source.given != nil && parent == nil {
		defer source.given.Rollback(context.WithoutCancel(ctx)) //nolint:errcheck // fails only if the transaction has already ended
	}
	if parent != nil {
		s.transaction, s.depth = parent.transaction, parent.depth+1
	} else if err == nil {
		s.transaction, err = newTransaction(around)
	}
	switch {
	case err != nil:
		return err
	case fn == nil:
		return errNoWork
	case ctx.Err() != nil:
		return fmt.Errorf("bus: beginning a transaction: %w", ctx.Err())
	case parent != nil:
		return s.runSavepoint(fn)
	case source.given != nil:
		s.transaction.work.Tx = source.given
		return s.runAndCommit(fn, func() bool { return ctx.Err() == nil })
	}

	// The context may end the transaction only until the commit begins. A commit
	// cut off halfway may still succeed, and its events would be lost.
	untilCommit, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	detach := context.AfterFunc(ctx, cancel)
	defer detach()
	tx, err := source.begin(untilCommit)
	if err != nil {
		return fmt.Errorf("bus: beginning a transaction: %w", cmp.Or(ctx.Err(), err))
	}
	defer tx.Rollback(context.WithoutCancel(ctx)) //nolint:errcheck // fails only if the transaction has already ended
	s.transaction.work.Tx, s.transaction.work.Pool = tx, source.pool
	return s.runAndCommit(fn, detach)
}

// findOpen returns the open scope, at or around s, whose transaction is from the source.
func (s *txScope) findOpen(source txSource) (*txScope, error) {
	for ; s != nil; s = s.enclosing {
		work := &s.transaction.work
		switch state := s.currentState(); {
		case state == failed:
			return nil, ErrAborted
		case state != open:
		case work.Tx == source.given, source.pool != nil && work.Pool == source.pool:
			return s, nil
		case source.pool != nil && work.Pool == nil:
			return nil, errors.New("bus: inside TransactWith, a database cannot be matched to the open transaction; nest with TransactWith and the same tx")
		}
	}
	return nil, nil
}

func (s *txScope) currentState() state {
	s.transaction.mu.Lock()
	defer s.transaction.mu.Unlock()
	return s.state
}

// stage keeps the event in the transaction, unless this scope has already succeeded.
func (s *txScope) stage(ctx context.Context, b *Bus, e *driver.Event) (staged bool, err error) {
	s.transaction.mu.Lock()
	defer s.transaction.mu.Unlock()
	switch {
	case s.state == succeeded:
		return false, nil
	case s.aborted():
		return false, ErrAborted
	}
	err = s.transaction.stage(ctx, b, e)
	return err == nil, err
}

// aborted needs transaction.mu.
func (s *txScope) aborted() bool {
	return s.state == failed || s.transaction.rolledBack || s.attempt != nil && s.attempt.state() == failed
}

// runAndCommit runs fn and commits, unless mayCommit reports that the context
// has ended. The caller rolls the database's transaction back.
func (s *txScope) runAndCommit(fn txFunc, mayCommit func() bool) error {
	t := s.transaction
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if s.state != succeeded {
			s.state, t.rolledBack = failed, true
			t.abortSince(0, false)
		}
		if t.delaysStop {
			t.delaysStop = false
			t.bus.transactions.Add(-1)
		}
	}()
	if err := fn(s, t.work.Tx); err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	var err error
	switch {
	case s.aborted():
		return ErrAborted
	case t.depth > 0:
		err = errors.New("a nested Transact is still running; wait for its goroutine")
	case !mayCommit():
		err = s.Err()
	default:
		err = t.commit(context.WithoutCancel(s))
	}
	if err != nil {
		return fmt.Errorf("bus: committing: %w", err)
	}
	s.state = succeeded
	return nil
}

// runSavepoint runs fn within an open transaction. If fn fails, that undoes
// only its own statements, events and Once mark.
func (s *txScope) runSavepoint(fn txFunc) (err error) {
	t := s.transaction
	t.mu.Lock()
	if s.depth != t.depth+1 {
		// Savepoints form a stack, so undoing one would undo part of the other.
		t.mu.Unlock()
		return errors.New("bus: another nested Transact is running in this transaction; run them one after the other, or pass on the innermost context")
	}
	t.depth++
	t.savepoints++
	savepoint := fmt.Sprintf("SAVEPOINT plugbus_%d", t.savepoints)
	tx, events, once := t.work.Tx, len(t.work.Events), t.work.Once
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.depth--
	}()

	// An interrupted statement would end the whole transaction on some drivers.
	ctx := context.WithoutCancel(s)
	exec := func(statement string) error {
		if _, err := tx.Exec(ctx, statement); err != nil {
			return fmt.Errorf("bus: %s: %w", statement, err)
		}
		return nil
	}
	if err := exec(savepoint); err != nil {
		return err
	}

	outcome := failed
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		s.state = outcome
		if outcome == succeeded {
			return
		}
		t.abortSince(events, once)
		undoErr := exec("ROLLBACK TO " + savepoint)
		if undoErr == nil {
			undoErr = exec("RELEASE " + savepoint) // or each failure would deepen the database's stack
		}
		if undoErr != nil {
			// The failed work may still be in the transaction, so that must not commit.
			err = errors.Join(err, undoErr)
			_ = tx.Rollback(ctx)
		}
	}()
	if err := fn(s, tx); err != nil {
		return err
	}
	if err := exec("RELEASE " + savepoint); err != nil {
		return err
	}
	outcome = succeeded
	return nil
}
