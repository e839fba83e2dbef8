package bus

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// runSavepoint runs fn within an open transaction. If fn fails, that undoes
// only its own statements, events and Once mark.
func (l *level) runSavepoint(fn func(context.Context, *sql.Tx) error) (err error) {
	t := l.tx
	t.mu.Lock()
	if l.depth != t.depth+1 {
		// Savepoints form a stack, so undoing one would undo part of the other.
		t.mu.Unlock()
		return errors.New("bus: another nested Transact is running in this transaction; run them one after the other, or pass on the innermost context")
	}
	t.depth++
	t.savepoints++
	savepoint := fmt.Sprintf("SAVEPOINT plugbus_%d", t.savepoints)
	tx, mark, once := t.work.Tx, len(t.work.Events), t.work.Once
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.depth--
	}()

	// An interrupted statement would end the whole transaction on some drivers.
	exec := func(statement string) error {
		if _, err := tx.ExecContext(context.WithoutCancel(l), statement); err != nil {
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
		if l.state = outcome; outcome == succeeded {
			return
		}
		t.abortSince(mark, once)
		undo := exec("ROLLBACK TO " + savepoint)
		if undo == nil {
			undo = exec("RELEASE " + savepoint) // or each failure would deepen the database's stack
		}
		if undo != nil {
			// The failed work may still be in the transaction, which so must not commit.
			err = errors.Join(err, undo)
			_ = tx.Rollback()
		}
	}()
	if err := fn(l, tx); err != nil {
		return err
	}
	if err := exec("RELEASE " + savepoint); err != nil {
		return err
	}
	outcome = succeeded
	return nil
}
