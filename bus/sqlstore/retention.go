package sqlstore

import (
	"context"
	"errors"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const pruneBatch = 500

// prune deletes expired idempotency keys, the errors of settled events, and the events past their
// retention that are neither queued nor dead letters. A Once mark is deleted with the last event that has its ID,
// and fates, spans and tags with the events that they describe.
func (s *store) prune(ctx context.Context) error {
	cutoff := time.Now().Add(-s.retention)
	var searched int64 // the last seq so far
	for more := true; more && !s.closed(); {
		began := time.Now()
		var found prunable
		err := s.DB.Read(ctx, func(tx sqldb.Session) (err error) {
			found, err = findPrunable(tx, searched, s.prunableUpTo, cutoff)
			return err
		})
		if err == nil && len(found.unused) > 0 {
			// The lock keeps a replay from queueing the events meanwhile.
			_, err = s.DB.WriteAtOnce(ctx, sqldb.LockOutbox, found.deletion()...)
		}
		if err != nil {
			return err
		}
		searched, more = max(searched, found.last), found.anyOld
		if more {
			notify.Sleep(s.Life, time.Since(began)) // SQLite's other writers poll for the lock, so leave them a gap
		}
	}
	err := s.DB.Write(ctx, func(tx sqldb.Session) error {
		tx.Do("PruneFailures")
		tx.Do("PruneSpans")
		return tx.Exec("PruneTags", blockSize, searched)
	})
	if err != nil {
		return err
	}
	return errors.Join(s.DB.PruneKeys(ctx), s.notePrunable(ctx))
}

// notePrunable limits the next pruning to the events that are released by now. However
// short the retention, every process's feed then has the pause before that to read them.
func (s *store) notePrunable(ctx context.Context) error {
	return s.DB.OnPool(ctx).Row("NewestSeq").Scan(&s.prunableUpTo)
}

// prunable is a batch of events. Those are numbered in order of release, so a batch without an old one is the last.
type prunable struct {
	after, last int64 // its range of seqs
	cutoff      int64
	anyOld      bool
	unused      []int64
}

// findPrunable reads the batch of events that follows the given seq.
func findPrunable(tx sqldb.Session, after, upTo int64, cutoff time.Time) (prunable, error) {
	found := prunable{after: after, cutoff: cutoff.UnixMicro()}
	err := tx.Each(func(rows driver.Rows) error {
		var old, needed bool
		err := rows.Scan(&found.last, &old, &needed)
		found.anyOld = found.anyOld || old
		if old && !needed && found.last <= upTo {
			found.unused = append(found.unused, found.last)
		}
		return err
	}, "FindPrunable", after, found.cutoff, pruneBatch)
	return found, err
}

func (p prunable) deletion() []sqldb.Step {
	numbers := []int64{p.after, p.last, p.cutoff}
	return []sqldb.Step{
		{Query: "DeleteMarksOfEvents", Numbers: numbers, List: p.unused},
		{Query: "DeleteEvents", Numbers: numbers, List: p.unused},
		{Query: "DeleteFatesOfEvents", Numbers: numbers},
	}
}
