package sqldb

import (
	"bytes"
	"context"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// pruneBatch bounds one statement's deletions, so that other writers get their turns.
const pruneBatch = 500

func keyHash(e *driver.Event) []byte {
	sum := sha256.Sum256([]byte(e.IdempotencyScope() + "\x00" + e.IdempotencyKey))
	return sum[:]
}

// ClaimKeys stores the events' idempotency keys, and sets Repeat on each event
// whose key was taken. The session must be the transaction that stores the events.
func (s Session) ClaimKeys(events []*driver.Event) error {
	keyed := slices.DeleteFunc(slices.Clone(events), func(e *driver.Event) bool { return e.IdempotencyKey == "" })
	// All transactions lock keys in the same order, so they cannot deadlock.
	slices.SortStableFunc(keyed, func(x, y *driver.Event) int { return bytes.Compare(keyHash(x), keyHash(y)) })
	now := time.Now()
	for _, e := range keyed {
		expiry := max(now.UnixMicro(), e.KeepKeyTo.UnixMicro()) + driver.IdempotencyWindow.Microseconds()
		n, err := s.Count("ClaimKey", keyHash(e), expiry, now.UnixMicro())
		if err != nil {
			return err
		}
		e.Repeat = n == 0
	}
	return nil
}

// KeyTaken reports whether the event's idempotency key is stored already. After an error it reports false.
func (s Session) KeyTaken(e *driver.Event) (taken bool) {
	return e.IdempotencyKey != "" && s.Row("KeyTaken", keyHash(e), time.Now().UnixMicro()).Scan(&taken) == nil && taken
}

// KeyTakenFor returns KeyTaken for the events of a unit of work, which may have no transaction.
func (db *DB) KeyTakenFor(ctx context.Context, work *driver.UnitOfWork) func(*driver.Event) bool {
	return func(e *driver.Event) bool {
		switch {
		case work.Tx == nil:
			return db.OnPool(ctx).KeyTaken(e)
		case work.Tx.Concurrent():
			return db.On(ctx, work.Tx).KeyTaken(e)
		}
		// The app may be using the transaction, so ask on another connection, if one is soon free.
		ctx, cancel := context.WithTimeout(ctx, spareConnectionTimeout)
		defer cancel()
		return db.OnPool(ctx).KeyTaken(e)
	}
}

// PruneKeys deletes the idempotency keys whose window has passed.
func (db *DB) PruneKeys(ctx context.Context) error {
	return db.prune(ctx, "PruneKeys", time.Now())
}

// PruneOnce deletes the Once marks that were made before the given time.
func (db *DB) PruneOnce(ctx context.Context, before time.Time) error {
	return db.prune(ctx, "PruneMarks", before)
}

func (db *DB) prune(ctx context.Context, query Query, before time.Time) (err error) {
	for n := pruneBatch; n == pruneBatch && err == nil; {
		err = db.Write(ctx, func(tx Session) (err error) {
			n, err = tx.Count(query, before.UnixMicro(), pruneBatch)
			return err
		})
	}
	return err
}
