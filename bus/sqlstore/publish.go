package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func (s *store) Publish(ctx context.Context, e *driver.Event) error {
	err := s.admit(ctx, e, 1, time.Time{})
	if errors.Is(err, driver.ErrFull) {
		if e.Repeat = s.db.OnPool(ctx).KeyTaken(e); e.Repeat {
			return nil
		}
		err = s.admit(ctx, e, 1, time.Now().Add(driver.FullWait))
	}
	if err != nil {
		return err
	}
	events := []*driver.Event{e}
	err = s.storing(events, func(rows []newRow) error { return s.publishes.do(ctx, &write{rows: rows}) })
	if err != nil {
		s.Abort(&driver.UnitOfWork{Events: events})
		return fmt.Errorf("bus: storing an event of %q: %w", e.Topic, err)
	}
	return nil
}

// Stage does not store the event: see appendOutbox for why Commit does.
func (s *store) Stage(ctx context.Context, work *driver.UnitOfWork, e *driver.Event) error {
	if work.Tx != nil {
		if err := s.db.Stage(ctx, work, e); err != nil {
			return err
		}
	}
	limits := 1
	if work.Delivery != nil {
		limits = 2
	}
	err := s.admit(ctx, e, limits, time.Time{})
	if errors.Is(err, driver.ErrFull) && work.Tx != nil && s.db.On(ctx, work.Tx).KeyTaken(e) {
		return s.admit(ctx, e, unlimited, time.Time{}) // a repeat needs no room
	}
	return err
}

func (s *store) Commit(ctx context.Context, work *driver.UnitOfWork) error {
	if s.isClosing() {
		return driver.ErrStopped
	}
	err := s.db.Check(ctx, work)
	if errors.Is(err, sqldb.ErrOtherDatabase) {
		return s.commitElsewhere(ctx, work)
	}
	if err != nil {
		return s.noteOutage(err)
	}
	undone, err := s.db.PrepareCommit(ctx, work)
	if err != nil {
		return s.noteOutage(err)
	}
	if len(undone) > 0 {
		s.Abort(&driver.UnitOfWork{Events: undone})
	}
	tx := s.db.On(ctx, work.Tx)
	seen, err := s.fenceWork(tx, work)
	if err != nil {
		return s.noteOutage(err)
	}
	err = s.storing(work.Events, func(rows []newRow) error {
		if err := appendRows(tx, rows); err != nil {
			return err
		}
		return work.Tx.Commit(ctx)
	})
	if err == nil {
		s.advance(seen)
	}
	return err
}

// fenceWork fences a handler's transaction. Its snapshot may be as old as the
// attempt, unless it has SQLite's write lock, as it does with a mark of Once.
func (s *store) fenceWork(tx sqldb.Session, work *driver.UnitOfWork) (seen lease, err error) {
	if work.Delivery == nil {
		return seen, nil
	}
	claimed := s.claimOf(work)
	if tx.Has("RaiseLease") && (work.Once || len(work.Events) > 0) {
		return s.fenceWrite(tx, claimed.id)
	}
	return seen, claimed.fence(tx)
}

func (s *store) claimOf(work *driver.UnitOfWork) lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	return work.Delivery.Claim.(*item).claim
}

// commitElsewhere commits a transaction on another database, where nothing can be locked.
func (s *store) commitElsewhere(ctx context.Context, work *driver.UnitOfWork) error {
	if work.Delivery != nil {
		if err := s.confirm(ctx, s.claimOf(work), work.Outer); err != nil {
			return err
		}
	}
	return work.Tx.Commit(ctx)
}

func (s *store) Abort(work *driver.UnitOfWork) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range work.Events {
		s.unhold(e)
	}
	s.room.fire()
}
