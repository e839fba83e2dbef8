package sqlstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func (s *store) Publish(ctx context.Context, e *driver.Event) error {
	err := backlog.WaitForCapacity(ctx, func() (<-chan struct{}, error) { return s.reserve(e, false, s.DB.OnPool(ctx).KeyTaken) })
	if err != nil {
		return err
	}
	events := []*driver.Event{e}
	err = s.storeEvents(events, func(rows []newRow) error { return s.publishes.do(ctx, &write{rows: rows}) })
	if err != nil {
		s.Abort(&driver.UnitOfWork{Events: events})
		return fmt.Errorf("bus: storing an event of %q: %w", e.Topic, err)
	}
	return nil
}

// Stage does not store the event: see appendOutbox for why Commit does.
func (s *store) Stage(ctx context.Context, work *driver.UnitOfWork, e *driver.Event) error {
	var isRepeat func(*driver.Event) bool
	if work.Tx != nil {
		if err := s.DB.Stage(ctx, work, e); err != nil {
			return err
		}
		isRepeat = s.DB.On(ctx, work.Tx).KeyTaken
	}
	_, err := s.reserve(e, work.Delivery != nil, isRepeat)
	return err
}

func (s *store) Commit(ctx context.Context, work *driver.UnitOfWork) error {
	if s.closed() {
		return driver.ErrStopped
	}
	err := s.DB.Check(ctx, work)
	if errors.Is(err, sqldb.ErrOtherDatabase) {
		return s.commitElsewhere(ctx, work)
	}
	if err != nil {
		return s.noteError(err)
	}
	undone, err := s.DB.PrepareCommit(ctx, work)
	if err != nil {
		return s.noteError(err)
	}
	s.Abort(&driver.UnitOfWork{Events: undone})
	tx := s.DB.On(ctx, work.Tx)
	seen, err := s.fenceWork(tx, work)
	if err != nil {
		return s.noteError(err)
	}
	err = s.storeEvents(work.Events, func(rows []newRow) error {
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
	claimed := claimOf(work).lease
	if tx.Has("RaiseLease") && (work.Once || len(work.Events) > 0) {
		return s.fenceWrite(tx, claimed.id)
	}
	return seen, claimed.fence(tx)
}

func claimOf(work *driver.UnitOfWork) claim { return work.Delivery.Claim.(claim) }

// commitElsewhere commits a transaction on another database, where nothing can be locked.
func (s *store) commitElsewhere(ctx context.Context, work *driver.UnitOfWork) error {
	if work.Delivery != nil {
		if err := s.confirm(ctx, claimOf(work).lease, work.Outer); err != nil {
			return err
		}
	}
	return work.Tx.Commit(ctx)
}

func (s *store) Abort(work *driver.UnitOfWork) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range work.Events {
		s.topics.Get(e.Topic).Unreserve(1)
	}
}
