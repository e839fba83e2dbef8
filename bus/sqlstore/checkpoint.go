package sqlstore

import (
	"context"
	"database/sql"
	"errors"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// A failover or a restore can take the database back. It then gives the numbers
// that this process remembers, of events and of clients, to other rows, and may
// have undone the work of events that the process is about to acknowledge.
//
// So each statement that relies on such a number shares its transaction with a
// test of the lease, which holds only while the database has all that the
// process has seen. If it fails, join takes a new lease, and nothing that was
// read or handled under the old one counts.

// checkpoint is the latest state of the database that the process has seen under its lease.
type checkpoint struct {
	expires int64 // the lease's expires_at, which only rises

	// On PostgreSQL, going back always means another instance, or a recovery from a crash.
	server string

	// SQLite cannot tell, so there each commit under the lease raises expires,
	// and each read notes the newest event.
	seq     int64
	event   string // its ID, in hex
	covered int64  // the seq that the commit of expires had, which so needs no test of its own
}

// intact runs a query that finds the lease's row unless the database has gone back before
// the checkpoint. It takes the second form while the newest event needs a test of its own.
func (l lease) intact(tx sqldb.Session, query, withEvent sqldb.Query) sqldb.Row {
	if l.seq != l.covered {
		query = withEvent
	}
	return tx.Row(query, l.id, l.expires, l.server, l.seq, l.event)
}

// verify returns dispatch.ErrClaimLost unless the lease is intact. The transaction must
// have begun to read after this copy of the lease was made.
func (l lease) verify(tx sqldb.Session) error {
	if l.renewedAt.IsZero() {
		return dispatch.ErrClaimLost // the clients have not been read under it yet
	}
	return lostIfNoRow(l.intact(tx, "VerifyLease", "VerifyLeaseAndEvent").Scan(new(int)))
}

// fence is verify for a transaction that writes, and keeps the lease's row until
// that ends.
func (l lease) fence(tx sqldb.Session) error {
	if !tx.Has("LockLease") {
		return l.verify(tx)
	}
	return lostIfNoRow(l.intact(tx, "LockLease", "LockLease").Scan(new(string)))
}

// renew extends the lease, if it is intact. After the commit, give the result to store.advance.
// As it cannot shorten a lease, it gives up one that a fast clock has made too long.
func (l lease) renew(tx sqldb.Session) (lease, error) {
	return l.raise(tx, "RenewLease", "RenewLeaseAndEvent")
}

// raise runs a query that sets expires_at to a later value if the lease is intact.
func (l lease) raise(tx sqldb.Session, query, withEvent sqldb.Query) (lease, error) {
	err := l.intact(tx, query, withEvent).Scan(&l.expires)
	l.covered = l.seq
	return l, lostIfNoRow(err)
}

// verifyRead is verify for a transaction that has read events. Give the result to store.advance.
func (l lease) verifyRead(tx sqldb.Session) (lease, error) {
	if err := l.verify(tx); err != nil {
		return l, err
	}
	err := tx.Row("NewestEvent").Scan(&l.seq, &l.event)
	if errors.Is(err, sql.ErrNoRows) {
		return l, nil
	}
	return l, err
}

func lostIfNoRow(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return dispatch.ErrClaimLost
	}
	return err
}

// fenceWrite fences a transaction that stores the outcome of an attempt under
// the given lease. After the commit, give the result to store.advance.
func (s *store) fenceWrite(tx sqldb.Session, id int64) (lease, error) {
	held, _ := s.currentLease()
	switch {
	case held.id != id:
		return held, dispatch.ErrClaimLost
	case tx.Has("RaiseLease"):
		return held.raise(tx, "RaiseLease", "RaiseLeaseAndEvent")
	}
	return held, held.fence(tx)
}

// advance moves the checkpoint up to what a transaction has seen.
func (s *store) advance(seen lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if seen.id != s.lease.id {
		return
	}
	s.lease.expires = max(s.lease.expires, seen.expires)
	s.lease.covered = max(s.lease.covered, seen.covered)
	if seen.seq > s.lease.seq {
		s.lease.seq, s.lease.event = seen.seq, seen.event
	}
}

// withKnownClients runs a job that relies on the ids of this process's clients.
// The job calls verify in its transaction, and if that fails runs again under a new lease.
func (s *store) withKnownClients(ctx context.Context, job func(verify func(sqldb.Session) error) error) error {
	try := func() error {
		held, subscribes := s.currentLease()
		if !subscribes {
			return job(func(sqldb.Session) error { return nil })
		}
		return job(held.verify)
	}
	if err := try(); !errors.Is(err, dispatch.ErrClaimLost) {
		return err
	}
	if err := s.coordinate(ctx); err != nil {
		return err
	}
	return try()
}
