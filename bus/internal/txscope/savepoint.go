package txscope

import (
	"context"
	"errors"
	"fmt"
)

// runSavepoint runs fn within an open transaction. If fn fails, that undoes
// only its own statements, events and Once mark.
func (s *Scope) runSavepoint(fn Func) (err error) {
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
	tx, before := t.work.Tx, t.position()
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
		t.abortSince(before)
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

// FollowSavepoint is for a savepoint that the database library makes now, in the context's
// transaction. After a rollback to it, undo drops the events and the Once mark that came since.
func FollowSavepoint(ctx context.Context) (undo func()) {
	s, _ := around(ctx)
	t := s.transaction
	t.mu.Lock()
	defer t.mu.Unlock()
	t.savepoints++
	before := t.position()
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.abortSince(before)
	}
}
