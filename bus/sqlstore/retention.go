package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const pruneBatch = 500

// prune deletes expired idempotency keys, the errors of settled events, and the events past their
// retention that are neither queued nor dead letters. A Once mark is deleted with the last event that has its ID.
func (s *store) prune(ctx context.Context) error {
	cutoff := time.Now().Add(-s.retention)
	for after, more := int64(0), true; more && !s.closed(); {
		began := time.Now()
		err := s.DB.Write(ctx, func(tx sqldb.Session) (err error) {
			after, more, err = pruneAfter(tx, after, cutoff)
			return err
		}, sqldb.LockOutbox)
		if err != nil {
			return err
		}
		if more {
			notify.Sleep(s.Life, time.Since(began)) // SQLite's other writers poll for the lock, so leave them a gap
		}
	}
	if err := s.DB.Write(ctx, func(tx sqldb.Session) error { return tx.Exec("PruneFailures") }); err != nil {
		return err
	}
	return s.DB.PruneKeys(ctx)
}

// pruneAfter prunes the batch of events that follows the given seq. Events are
// numbered in order of release, so a batch without an old one is the last.
func pruneAfter(tx sqldb.Session, after int64, cutoff time.Time) (last int64, more bool, err error) {
	var unused []int64
	err = tx.Each(func(rows driver.Rows) error {
		var old, needed bool
		err := rows.Scan(&last, &old, &needed)
		more = more || old
		if old && !needed {
			unused = append(unused, last)
		}
		return err
	}, "FindPrunable", after, cutoff.UnixMicro(), pruneBatch)
	if err != nil || len(unused) == 0 {
		return last, more, err
	}
	tx.Do("DeleteMarksOfEvents", sqldb.List(unused))
	return last, more, tx.Exec("DeleteEvents", sqldb.List(unused))
}
