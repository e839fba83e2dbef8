package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// txFunc is the body of a transaction.
type txFunc = func(sqldb.Session) error

// withClientIDs runs fn, which uses the ids that this process has for its clients, in
// a transaction. After a failover those ids may belong to other clients, so it verifies
// the lease first. If the lease is lost, it takes a new one and tries once more.
func (s *store) withClientIDs(ctx context.Context, transact func(context.Context, txFunc) error, fn txFunc) error {
	try := func() error {
		current, needed := s.currentLease()
		if !needed {
			return transact(ctx, fn)
		}
		return transact(ctx, func(tx sqldb.Session) error {
			if err := current.verify(tx); err != nil {
				return err
			}
			return fn(tx)
		})
	}
	if err := try(); !errors.Is(err, dispatch.ErrClaimLost) {
		return err
	}
	if err := s.heartbeat(ctx); err != nil {
		return err
	}
	return try()
}

// limitWaits follows a lock that other processes need, in a transaction of several round trips.
const limitWaits sqldb.Query = "LimitWaits"

// writeLocked runs fn under LockOutbox, LockQueues and any further locks. Nobody gets new events
// meanwhile. So if fn has to wait, as for rows that a frozen process has, it gives way and tries again.
func (s *store) writeLocked(ctx context.Context, fn txFunc, further ...sqldb.Query) error {
	locks := append([]sqldb.Query{sqldb.LockOutbox, limitWaits, sqldb.LockQueues}, further...)
	for first := true; ; first = false {
		cutOff := false // before the commit; lib/pq reports no more than that of a transaction that was idle too long
		err := s.DB.Write(ctx, func(tx sqldb.Session) error {
			err := fn(tx)
			cutOff = first && sqldb.IsDisconnect(err)
			return err
		}, locks...)
		if !sqldb.GaveWay(err) && !cutOff {
			return err
		}
		if !notify.Sleep(ctx, giveWayPause) {
			return fmt.Errorf("%w (%w)", ctx.Err(), err)
		}
	}
}

// changeQueues changes subscriptions or queues, with releases and other such changes locked out.
// It first releases the outbox, so that a new subscription gets no event published before it.
func (s *store) changeQueues(ctx context.Context, change txFunc) error {
	locked := func(ctx context.Context, fn txFunc) error { return s.writeLocked(ctx, fn) }
	return s.withClientIDs(ctx, locked, func(tx sqldb.Session) error {
		if err := releaseAll(tx); err != nil {
			return err
		}
		return change(tx)
	})
}

// changeClient is changeQueues for one client. It raises the client's revision, which makes
// every process reload its queue. After the commit it returns the number that change returned.
func (s *store) changeClient(ctx context.Context, name string, change func(tx sqldb.Session, id int64) (int, error)) (n int, err error) {
	err = s.changeQueues(ctx, func(tx sqldb.Session) error {
		id, err := s.findClient(tx, name)
		if id == 0 {
			return err
		}
		tx.Do("RaiseRevision", id)
		n, err = change(tx, id)
		if err == nil {
			updateSpans(tx, id)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	s.warn("reading the clients", s.refresh(ctx))
	return n, nil
}

// findClient returns the id of a stored client. For a client of this process that
// is not stored yet, and so has no events, it returns zero and no error.
func (s *store) findClient(tx sqldb.Session, name string) (id int64, err error) {
	if !driver.ValidName(name) {
		return 0, driver.ErrNoClient // PostgreSQL might refuse the name as text
	}
	var knownID int64 // finds the client even if a newer replica has renamed it
	s.mu.Lock()
	q := s.queues[name]
	if q != nil {
		knownID = q.id
	}
	s.mu.Unlock()
	err = tx.Row("FindClient", knownID, name).Scan(&id)
	switch {
	case !errors.Is(err, sql.ErrNoRows):
		return id, err
	case q == nil:
		return 0, driver.ErrNoClient
	}
	return 0, nil
}
