package sqlstore

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// markOwner is how a client appears in plugbus_inbox. No name looks like that.
func markOwner(client int64) string { return "#" + strconv.FormatInt(client, 10) }

func (s *store) Once(ctx context.Context, work *driver.UnitOfWork) (bool, error) {
	if err := s.db.Check(ctx, work); err != nil {
		return false, err
	}
	it := work.Delivery.Claim.(*item)
	first, err := mark(s.db.On(ctx, work.Tx), markOwner(it.client), work.Delivery.Event.ID, it.lease)
	if s.noteOutage(err) != nil {
		return false, fmt.Errorf("bus: storing the mark of Once: %w", err)
	}
	return first, nil
}

// mark is [sqldb.Session.Once]. On PostgreSQL it also takes a shared lock named
// after the lease, by which endOnces finds the transaction.
func mark(tx sqldb.Session, owner string, id driver.ID, lease int64) (first bool, err error) {
	if tx.Dialect == sqldb.SQLite {
		return tx.Once(owner, id)
	}
	n, err := tx.Count(`INSERT INTO plugbus_inbox (event_id, client, done_at)
		SELECT $1, $2, $3 FROM pg_advisory_xact_lock_shared($4) ON CONFLICT DO NOTHING`, id[:], owner, time.Now().UnixMicro(), lease)
	return n > 0, err
}

// endOnces ends the open Once transactions of leases that are gone. They can
// never commit, but while their process is frozen or cut off, the next attempt
// at their events would wait for their marks.
func (s *store) endOnces(ctx context.Context, leases []int64) error {
	if len(leases) == 0 || s.db.Dialect == sqldb.SQLite {
		return nil
	}
	return s.db.OnPool(ctx).Exec(`SELECT pg_terminate_backend(pid) FROM pg_locks
		WHERE locktype = 'advisory' AND objsubid = 1 AND `+s.db.In("((classid::bigint << 32) | objid::bigint)", "$1")+`
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`, s.db.List(leases))
}

func moveMarks(tx sqldb.Session, from, into int64) error {
	return tx.Exec(`UPDATE plugbus_inbox SET client = $2 WHERE client = $1 AND NOT `+
		sqldb.Exists(`plugbus_inbox o WHERE o.event_id = plugbus_inbox.event_id AND o.client = $2`), markOwner(from), markOwner(into))
}
