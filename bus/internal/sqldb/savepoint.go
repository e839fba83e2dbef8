package sqldb

import (
	"errors"
	"fmt"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// nextNumber raises the transaction's counter, and marks as undone the standing
// events that a rollback to a savepoint has taken it back before.
func (s Session) nextNumber(work *driver.UnitOfWork) (number int64, err error) {
	if s.Dialect == SQLite {
		err = s.Row(`UPDATE plugbus_published SET events = events + 1 RETURNING events`).Scan(&number)
	} else {
		number, err = s.raiseSetting(work)
	}
	if err != nil {
		return 0, fmt.Errorf("bus: following the transaction's savepoints: %w", err)
	}
	for i, each := range slices.Backward(work.Standing) {
		if each.Number < number {
			break
		}
		if work.Undone == nil {
			work.Undone = map[*driver.Event]bool{}
		}
		work.Undone[each.Event], work.Standing = true, work.Standing[:i]
	}
	return number, nil
}

// On PostgreSQL the counter is a setting of the transaction, as a row would make
// all publishers wait for each other. RESET ALL clears it just as a rollback
// does, but leaves the lock that came with its first value, which nobody waits for.
const (
	raiseFrom   = `SELECT set_config('plugbus.published', '%d', true) WHERE current_setting('plugbus.published', true) = '%d'`
	raise       = `SELECT set_config('plugbus.published', (coalesce(nullif(current_setting('plugbus.published', true), ''), '0')::bigint + 1)::text, true)::bigint`
	takeWitness = `SELECT pg_advisory_xact_lock_shared(` + lockSpace + `, 0)`
	hasWitness  = `SELECT EXISTS (SELECT 1 FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory' AND (classid, objid, objsubid) = (` + lockSpace + `, 0, 2))`
)

var errCounterReset = errors.New("RESET ALL has cleared the setting plugbus.published, which says what a savepoint has undone; reset settings by name, or before the first Publish")

func (s Session) raiseSetting(work *driver.UnitOfWork) (number int64, err error) {
	if len(work.Standing) > 0 {
		// The app may have rows open. pgx then refuses a statement without parameters, where a query would also ruin those rows.
		last := work.Standing[len(work.Standing)-1].Number
		if raised, err := s.Count(fmt.Sprintf(raiseFrom, last+1, last)); err != nil || raised == 1 {
			return last + 1, err
		}
	}
	if err := s.Row(raise).Scan(&number); err != nil || number > 1 {
		return number, err
	}

	var reset bool
	if len(work.Standing) > 0 {
		if err := s.Row(hasWitness).Scan(&reset); err != nil {
			return 0, err
		}
	}
	if reset {
		// With the counter at 1 again, a later call would go on as if nothing had happened.
		return 0, errors.Join(errCounterReset, work.Tx.Rollback(s.ctx))
	}
	return number, s.Exec(takeWitness)
}
