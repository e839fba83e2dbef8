package sqldb

import (
	"context"
	"errors"
	"fmt"

	"github.com/plugbus/plugbus/bus/internal/seam"
)

// ErrOtherDatabase is the error of [DB.Check].
var ErrOtherDatabase = errors.New("bus: the transaction is read-only or not on the store's database, so it cannot be atomic with events; use the database that the store was opened on")

// Check returns ErrOtherDatabase unless the work's transaction can write to
// this database, and leaves that transaction usable. Work that already has
// events or a mark has passed before, and costs no query.
func (db *DB) Check(ctx context.Context, work *seam.Work) error {
	if work.DB == db.Pool || len(work.Events) > 0 || work.Once {
		return nil
	}
	s := db.On(ctx, work.Tx)
	if err := s.verbatim(`SAVEPOINT plugbus_check`); err != nil {
		return fmt.Errorf("bus: checking the transaction's database: %w", err)
	}
	var identity string
	var readOnly bool
	if s.Row(`SELECT `+db.identity()+`, `+db.readOnly()).Scan(&identity, &readOnly) != nil {
		if err := s.verbatim(`ROLLBACK TO SAVEPOINT plugbus_check`); err != nil {
			return fmt.Errorf("bus: checking the transaction's database: %w", err)
		}
	}
	if err := s.verbatim(`RELEASE SAVEPOINT plugbus_check`); err != nil {
		return fmt.Errorf("bus: checking the transaction's database: %w", err)
	}
	if identity != db.instance.Load().identity || readOnly {
		return ErrOtherDatabase
	}
	return nil
}

// Hold is Check for an event that is about to join the work. A transaction that
// the app began may have savepoints that the bus never hears of, such as GORM's.
// So there each event raises a counter, which a rollback takes back.
func (db *DB) Hold(ctx context.Context, work *seam.Work, e *seam.Event) error {
	if err := db.Check(ctx, work); err != nil || work.DB != nil {
		return err
	}
	number, err := db.On(ctx, work.Tx).nextNumber(work)
	if err != nil {
		return err
	}
	work.Standing = append(work.Standing, seam.Numbered{Event: e, Number: number})
	return nil
}

// PrepareCommit is the last check of work that is about to commit on this
// database. It takes the events that a savepoint has undone out of the work, and returns them.
func (db *DB) PrepareCommit(ctx context.Context, work *seam.Work) (undone []*seam.Event, err error) {
	if replaced, _ := db.fileReplaced(); replaced {
		return nil, errFileReplaced
	}
	if work.DB != nil || len(work.Events) == 0 {
		return nil, nil
	}
	if _, err := db.On(ctx, work.Tx).nextNumber(work); err != nil {
		return nil, err
	}
	stands := map[*seam.Event]bool{}
	for _, each := range work.Standing {
		stands[each.Event] = true
	}
	var kept []*seam.Event
	for _, e := range work.Events {
		if stands[e] {
			kept = append(kept, e)
		} else {
			undone = append(undone, e)
		}
	}
	work.Events = kept
	return undone, nil
}

// On PostgreSQL the counter is a setting of the transaction, as a row would make
// all publishers wait for each other. RESET ALL clears it just as a rollback
// does, but leaves the lock that came with its first value, which nobody waits for.
const (
	raiseSetting = `SELECT set_config('plugbus.published', (coalesce(nullif(current_setting('plugbus.published', true), ''), '0')::bigint + 1)::text, true)::bigint`
	takeWitness  = `SELECT pg_advisory_xact_lock_shared(` + lockSpace + `, 0)`
	hasWitness   = `SELECT EXISTS (SELECT 1 FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory' AND (classid, objid, objsubid) = (` + lockSpace + `, 0, 2))`
)

var errCounterReset = errors.New("RESET ALL has cleared the setting plugbus.published, which says what a savepoint has undone; reset settings by name, or before the first Publish")

// nextNumber raises the counter, and forgets the standing events that it has gone back before.
func (s Session) nextNumber(work *seam.Work) (number int64, err error) {
	err = s.Row(s.Pick(`UPDATE plugbus_published SET events = events + 1 RETURNING events`, raiseSetting)).Scan(&number)
	if err == nil && number == 1 && s.Dialect == Postgres {
		err = s.startCounter(work)
	}
	if err != nil {
		return 0, fmt.Errorf("bus: following the transaction's savepoints: %w", err)
	}
	for len(work.Standing) > 0 && work.Standing[len(work.Standing)-1].Number >= number {
		work.Standing = work.Standing[:len(work.Standing)-1]
	}
	return number, nil
}

func (s Session) startCounter(work *seam.Work) error {
	var reset bool
	if len(work.Standing) > 0 {
		if err := s.Row(hasWitness).Scan(&reset); err != nil {
			return err
		}
	}
	if reset {
		// With the counter at 1 again, a later call would go on as if nothing had happened.
		return errors.Join(errCounterReset, work.Tx.Rollback())
	}
	return s.Exec(takeWitness)
}
