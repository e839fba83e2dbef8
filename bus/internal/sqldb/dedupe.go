package sqldb

import (
	"bytes"
	"context"
	"crypto/sha256"
	"slices"
	"strconv"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// pruneBatch bounds one statement's deletions, so that other writers get their turns.
const pruneBatch = 500

// MarkOwner is how a client of sqlstore appears in the marks of Once. No client's name looks like that.
func MarkOwner(client int64) string { return "#" + strconv.FormatInt(client, 10) }

func keyHash(e *driver.Event) []byte {
	sum := sha256.Sum256([]byte(e.Topic + "\x00" + e.IdempotencyKey))
	return sum[:]
}

// ClaimKeys stores the events' idempotency keys, and sets Repeat on each event
// whose key was taken. The session must be the transaction that stores the events.
func (s Session) ClaimKeys(events []*driver.Event) error {
	keyed := slices.DeleteFunc(slices.Clone(events), func(e *driver.Event) bool { return e.IdempotencyKey == "" })
	// With one order for all, two transactions cannot wait for each other's keys.
	slices.SortStableFunc(keyed, func(x, y *driver.Event) int { return bytes.Compare(keyHash(x), keyHash(y)) })
	now := time.Now()
	for _, e := range keyed {
		n, err := s.Count("ClaimKey", keyHash(e), now.Add(driver.IdempotencyWindow).UnixMicro(), now.UnixMicro())
		if err != nil {
			return err
		}
		e.Repeat = n == 0
	}
	return nil
}

// KeyTaken reports whether the event is known to be a repeat. It claims nothing.
func (s Session) KeyTaken(e *driver.Event) (taken bool) {
	return e.IdempotencyKey != "" && s.Row("KeyTaken", keyHash(e), time.Now().UnixMicro()).Scan(&taken) == nil && taken
}

// PruneKeys deletes the idempotency keys whose window has passed.
func (db *DB) PruneKeys(ctx context.Context) error {
	return db.prune(ctx, "PruneKeys", time.Now())
}

// PruneOnce deletes the marks of Once that were made before the given time.
func (db *DB) PruneOnce(ctx context.Context, before time.Time) error {
	return db.prune(ctx, "PruneMarks", before)
}

func (db *DB) prune(ctx context.Context, query Query, before time.Time) (err error) {
	for n := pruneBatch; n == pruneBatch && err == nil; {
		err = db.Write(ctx, func(s Session) (err error) {
			n, err = s.Count(query, before.UnixMicro(), pruneBatch)
			return err
		})
	}
	return err
}
