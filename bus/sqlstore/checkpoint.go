package sqlstore

import (
	"database/sql"
	"errors"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// A failover or a restore can take the database back to an earlier state. It then
// reuses the event numbers and client ids that this process remembers, and may have
// undone the work of events that the process is about to acknowledge.
//
// So every transaction that relies on such a number also checks the lease. The
// check passes only if the lease's row exists and the database has reached the
// lease's checkpoint. If it fails, join takes a new lease, and the process
// discards all that it read or handled under the old one.

// checkpoint is the latest state of the database that the process has seen under its lease.
type checkpoint struct {
	expires int64 // the lease's expires_at, which only rises

	// PostgreSQL can go back only by a change of instance or a crash recovery, and both change this.
	server string

	// SQLite shows no sign of a restore. So there each commit under the lease raises
	// expires, and each read remembers the newest event.
	seq     int64  // of that event
	event   string // its ID, in hex
	covered int64  // what seq was when expires last rose; up to here, checking expires checks the event too
}

// check runs a query that returns a row only if the database has reached the checkpoint.
// withEvent is the slower form of the query, which also looks for the newest event.
func (l lease) check(tx sqldb.Session, query, withEvent sqldb.Query, result any) error {
	if l.seq != l.covered {
		query = withEvent
	}
	err := tx.Row(query, l.id, l.expires, l.server, l.seq, l.event).Scan(result)
	if errors.Is(err, sql.ErrNoRows) {
		return dispatch.ErrClaimLost
	}
	return err
}

// verify returns dispatch.ErrClaimLost if the lease is lost. The transaction must have
// begun to read after this copy of the lease was made, or its snapshot may predate the checkpoint.
func (l lease) verify(tx sqldb.Session) error {
	if l.renewedAt.IsZero() {
		return dispatch.ErrClaimLost // the clients have not been read under this lease yet
	}
	return l.check(tx, "VerifyLease", "VerifyLeaseAndEvent", new(int))
}

// fence is verify for a transaction that writes. No other process can delete the lease until that ends.
func (l lease) fence(tx sqldb.Session) error {
	if !tx.Has("LockLease") {
		return l.verify(tx)
	}
	return l.check(tx, "LockLease", "LockLease", new(string))
}

// raiseExpiry is check for a query that raises expires_at. After the commit, give the result to store.advanceCheckpoint.
func (l lease) raiseExpiry(tx sqldb.Session, query, withEvent sqldb.Query) (lease, error) {
	err := l.check(tx, query, withEvent, &l.expires)
	l.covered = l.seq
	return l, err
}

// verifyRead is verify for a transaction that has read events. Give the result to store.advanceCheckpoint.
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

// fenceWrite is fence for a transaction that stores the outcome of an attempt, whose loss
// in a restore must be detected. After the commit, give the result to store.advanceCheckpoint.
func (l lease) fenceWrite(tx sqldb.Session) (lease, error) {
	if tx.Has("RaiseLease") {
		return l.raiseExpiry(tx, "RaiseLease", "RaiseLeaseAndEvent")
	}
	return l, l.fence(tx)
}

// advanceCheckpoint moves the checkpoint up to what a transaction has seen.
func (s *store) advanceCheckpoint(seen lease) {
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
