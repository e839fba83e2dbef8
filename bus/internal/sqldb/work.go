package sqldb

import (
	"context"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// ErrOtherDatabase is the error of [DB.Check].
var ErrOtherDatabase = errors.New("bus: the transaction is read-only or not on the store's database, so it cannot be atomic with events; use the database that the store was opened on")

// Check returns ErrOtherDatabase unless the transaction can write to this database,
// and leaves it usable. A transient failure is returned as it is, and ends the
// transaction's use. Check asks once for a unit of work, and once for a pool.
func (db *DB) Check(ctx context.Context, work *driver.UnitOfWork) error {
	known := db.instance.Load()
	if work.Pool == db.Pool || work.Checked || known.otherPools.has(work.Pool) {
		return nil
	}
	s := db.On(ctx, work.Tx)
	if err := s.Exec("Savepoint"); err != nil {
		return fmt.Errorf("bus: checking the transaction's database: %w", err)
	}
	var identity string
	var readOnly bool
	err := s.Row("CheckIdentity").Scan(&identity, &readOnly)
	if isTransient(err) {
		// This says nothing of the database, and the app may be waiting for it to try again.
		return fmt.Errorf("bus: checking the transaction's database: %w", err)
	}
	if err != nil { // another database may lack the tables, and the failure must not abort the transaction
		if err := s.Exec("RollbackToSavepoint"); err != nil {
			return fmt.Errorf("bus: checking the transaction's database: %w", err)
		}
	}
	if err := s.Exec("ReleaseSavepoint"); err != nil {
		return fmt.Errorf("bus: checking the transaction's database: %w", err)
	}
	if driver.SQLState(err) == permissionDenied { // as after SET LOCAL ROLE
		return fmt.Errorf("%w; if you do, grant the transaction's role SELECT, INSERT, UPDATE and DELETE on the tables plugbus_*: %w", ErrOtherDatabase, err)
	}
	if identity != known.identity || readOnly {
		return ErrOtherDatabase
	}
	work.Checked = true
	known.otherPools.add(work.Pool)
	return nil
}

// Stage is Check for an event that is about to join a unit of work. A transaction
// that the app began may have savepoints that the bus cannot see, such as GORM's.
// So there each event raises a counter, which shows later whether a rollback has undone it.
func (db *DB) Stage(ctx context.Context, work *driver.UnitOfWork, e *driver.Event) error {
	if work.Pool != nil && !work.Tx.Concurrent() {
		return nil // the app may be reading rows, or be on another goroutine, so PrepareCommit checks it
	}
	err := db.Check(ctx, work)
	if work.Pool != nil {
		return err
	}
	var number int64
	if err == nil {
		number, err = db.On(ctx, work.Tx).nextNumber(work)
	}
	if err != nil && isBusy(err) {
		// The event is kept, and if the connection has really failed, so will the commit.
		db.warnOfRows.Do(func() {
			db.log.Warn("an event will not follow a savepoint that rolls back, as its transaction could run no statement; close the rows or batch results that it is reading before Publish", "topic", e.Topic)
		})
		return nil
	}
	if err != nil {
		return err
	}
	work.Standing = append(work.Standing, driver.Numbered{Event: e, Number: number})
	return nil
}

// isBusy reports whether pgx or lib/pq refused a statement because rows are
// open. Under database/sql, pgx says the same with ErrBadConn.
func isBusy(err error) bool {
	return errors.Is(err, sqldriver.ErrBadConn) || errorContains(err, "conn busy", "already a query being processed")
}

// PrepareCommit is the last check of work that is about to commit. It
// takes the events that a savepoint has undone out of the work, and returns them.
func (db *DB) PrepareCommit(ctx context.Context, work *driver.UnitOfWork) (undone []*driver.Event, err error) {
	if replaced, _ := db.fileReplaced(); replaced {
		return nil, db.noteOutage(errFileReplaced)
	}
	if len(work.Events) == 0 {
		return nil, nil
	}
	if err := db.Check(ctx, work); err != nil || work.Pool != nil {
		return nil, err
	}
	if _, err := db.On(ctx, work.Tx).nextNumber(work); err != nil {
		return nil, err
	}
	undone = slices.DeleteFunc(slices.Clone(work.Events), func(e *driver.Event) bool { return !work.Undone[e] })
	work.Events = slices.DeleteFunc(slices.Clone(work.Events), func(e *driver.Event) bool { return work.Undone[e] })
	return undone, nil
}
