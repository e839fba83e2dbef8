package sqlstore

import (
	"context"
	"database/sql"
	"errors"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// changeQueues runs a change to subscriptions or queues, after all that was committed
// before it has been released, and while nothing else changes them.
func (s *store) changeQueues(ctx context.Context, change func(sqldb.Session) error) error {
	return s.withKnownClients(ctx, func(verify func(sqldb.Session) error) error {
		return s.DB.Write(ctx, func(tx sqldb.Session) error {
			if err := releaseAll(tx); err != nil {
				return err
			}
			if err := verify(tx); err != nil {
				return err
			}
			return change(tx)
		}, sqldb.LockOutbox, sqldb.LockQueues)
	})
}

// readQueues is changeQueues for queries that change nothing.
func (s *store) readQueues(ctx context.Context, query func(sqldb.Session) error) error {
	return s.withKnownClients(ctx, func(verify func(sqldb.Session) error) error {
		return s.DB.Read(ctx, func(tx sqldb.Session) error {
			if err := verify(tx); err != nil {
				return err
			}
			return query(tx)
		})
	})
}

// changeClient is changeQueues for one client, whose processes then read its queue afresh.
func (s *store) changeClient(ctx context.Context, name string, change func(tx sqldb.Session, id int64) error) error {
	err := s.changeQueues(ctx, func(tx sqldb.Session) error {
		id, err := s.findClient(tx, name)
		if id == 0 {
			return err
		}
		if err := raiseRevision(tx, id); err != nil {
			return err
		}
		return change(tx, id)
	})
	if err == nil {
		s.warn("reading the clients", s.refresh(ctx))
	}
	return err
}

// raiseRevision makes the client's processes read its queue afresh.
func raiseRevision(tx sqldb.Session, client int64) error {
	return tx.Exec("RaiseRevision", client)
}

// findClient returns the id of a stored client. For one of this process that
// has no row, and so is just empty, it returns zero and no error.
func (s *store) findClient(tx sqldb.Session, name string) (id int64, err error) {
	if !driver.ValidName(name) {
		return 0, driver.ErrNoClient // PostgreSQL might refuse it as text
	}
	var local int64 // a newer replica may have renamed it
	s.mu.Lock()
	q := s.queues[name]
	if q != nil {
		local = q.id
	}
	s.mu.Unlock()
	err = tx.Row("FindClient", local, name).Scan(&id)
	switch {
	case !errors.Is(err, sql.ErrNoRows):
		return id, err
	case q == nil:
		return 0, driver.ErrNoClient
	}
	return 0, nil
}
