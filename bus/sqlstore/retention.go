package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const pruneBatch = 500

// prune deletes expired idempotency keys, and the old events that no queue or
// dead letter has. A Once mark goes with the last event that bears its ID.
func (s *store) prune(ctx context.Context) error {
	cutoff := time.Now().Add(-s.retention)
	for after, more := int64(0), true; more && !s.isClosing(); {
		began := time.Now()
		err := s.db.Write(ctx, func(tx sqldb.Session) (err error) {
			after, more, err = pruneAfter(tx, after, cutoff)
			return err
		}, sqldb.LockOutbox)
		if err != nil {
			return err
		}
		if more {
			s.sleep(time.Since(began), nil) // SQLite's other writers do not queue, so they need a gap
		}
	}
	return s.db.PruneKeys(ctx)
}

// pruneAfter prunes the next batch of events. They are in order of release, so
// a batch without an old one is the last.
func pruneAfter(tx sqldb.Session, after int64, cutoff time.Time) (last int64, more bool, err error) {
	var unused []int64
	queued := sqldb.Exists(`plugbus_clients c` + tx.Lookup("plugbus_queue", "q", "q.client = c.id AND q.seq = e.seq"))
	err = tx.Each(func(rows driver.Rows) error {
		var old, needed bool
		err := rows.Scan(&last, &old, &needed)
		if more = more || old; old && !needed {
			unused = append(unused, last)
		}
		return err
	}, `SELECT seq, dated < $2, `+queued+` OR `+sqldb.Exists(`plugbus_dead d WHERE d.seq = e.seq`)+`
		FROM plugbus_events e WHERE seq > $1 ORDER BY seq LIMIT $3`, after, cutoff.UnixMicro(), pruneBatch)
	if err != nil || len(unused) == 0 {
		return last, more, err
	}
	lastOfID := `SELECT e.event_id FROM plugbus_events e WHERE ` + tx.In("e.seq", "$1") +
		` AND NOT ` + sqldb.Exists(`plugbus_events o WHERE o.event_id = e.event_id AND NOT `+tx.In("o.seq", "$1"))
	return last, more, execAll(tx, []any{tx.List(unused)},
		`DELETE FROM plugbus_inbox WHERE event_id `+tx.Pick(`IN (`+lastOfID+`)`, `= ANY(ARRAY(`+lastOfID+`))`),
		`DELETE FROM plugbus_events WHERE `+tx.In("seq", "$1"))
}
