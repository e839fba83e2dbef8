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

// Once marks the event as done by the client, and reports whether it had no mark yet.
func (s Session) Once(client string, id driver.ID) (first bool, err error) {
	n, err := s.Count(`INSERT INTO plugbus_inbox (event_id, client, done_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`,
		id[:], client, time.Now().UnixMicro())
	return n > 0, err
}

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
		n, err := s.Count(`INSERT INTO plugbus_keys (hash, expires_at) VALUES ($1, $2)
			ON CONFLICT (hash) DO UPDATE SET expires_at = excluded.expires_at WHERE plugbus_keys.expires_at <= $3`,
			keyHash(e), now.Add(driver.IdempotencyWindow).UnixMicro(), now.UnixMicro())
		if err != nil {
			return err
		}
		e.Repeat = n == 0
	}
	return nil
}

// KeyTaken reports whether the event is known to be a repeat. It claims nothing.
func (s Session) KeyTaken(e *driver.Event) (taken bool) {
	return e.IdempotencyKey != "" && s.Row(`SELECT EXISTS (SELECT 1 FROM plugbus_keys WHERE hash = $1 AND expires_at > $2)`,
		keyHash(e), time.Now().UnixMicro()).Scan(&taken) == nil && taken
}

// PruneKeys deletes the idempotency keys whose window has passed.
func (db *DB) PruneKeys(ctx context.Context) error {
	return db.prune(ctx, time.Now(), "plugbus_keys", "hash", "expires_at")
}

// PruneOnce deletes the marks of Once that were made before the given time.
func (db *DB) PruneOnce(ctx context.Context, before time.Time) error {
	return db.prune(ctx, before, "plugbus_inbox", "event_id, client", "done_at")
}

func (db *DB) prune(ctx context.Context, before time.Time, table, key, column string) (err error) {
	old := ` FROM ` + table + ` WHERE ` + column + ` < $1 LIMIT $2`
	// A row may be renewed meanwhile, so its time is tested again, though not through the index.
	statement := `DELETE FROM ` + table + ` WHERE ` + column + ` + 0 < $1 AND ` +
		db.Pick(`(`+key+`) IN (SELECT `+key+old+`)`, `ctid = ANY(ARRAY(SELECT ctid`+old+`))`)
	for n := pruneBatch; n == pruneBatch && err == nil; {
		err = db.Write(ctx, func(s Session) (err error) {
			n, err = s.Count(statement, before.UnixMicro(), pruneBatch)
			return err
		})
	}
	return err
}
