package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func (s *store) Publish(ctx context.Context, e *driver.Event) error {
	err := backlog.WaitForCapacity(ctx, func() (<-chan struct{}, error) { return s.reserve(e, false, s.DB.OnPool(ctx).KeyTaken) })
	if err != nil {
		return err
	}
	events := []*driver.Event{e}
	if err := s.ReleaseStaged(ctx, events); err != nil {
		s.Abort(&driver.UnitOfWork{Events: events})
		return fmt.Errorf("bus: storing an event of %q: %w", e.Topic, err)
	}
	return nil
}

// ReleaseStaged stores events that have their capacity reserved.
func (s *store) ReleaseStaged(ctx context.Context, events []*driver.Event) error {
	return s.storeEvents(events, func(rows []newRow) error { return s.publishes.do(ctx, &write{rows: rows}) })
}

// Stage only reserves capacity. PrepareCommit stores the event, for the reason given at appendRows.
func (s *store) Stage(ctx context.Context, work *driver.UnitOfWork, e *driver.Event) error {
	var isRepeat func(*driver.Event) bool
	if work.Tx != nil {
		if err := s.DB.Stage(ctx, work, e); err != nil {
			return err
		}
		isRepeat = s.DB.KeyTakenFor(ctx, work)
	}
	_, err := s.reserve(e, work.InHandler(), isRepeat)
	return err
}

func (s *store) PrepareCommit(ctx context.Context, work *driver.UnitOfWork) (driver.Finish, error) {
	if s.closed() {
		return nil, driver.ErrStopped
	}
	err := s.DB.Check(ctx, work)
	if errors.Is(err, sqldb.ErrOtherDatabase) && len(work.Events) == 0 {
		return nil, s.confirmLease(ctx, work)
	}
	if err != nil {
		return nil, err // which may be another database's, so it is not tracked
	}
	undone, err := s.DB.PrepareCommit(ctx, work)
	if err != nil {
		return nil, s.trackError(err)
	}
	s.Abort(&driver.UnitOfWork{Events: undone})
	tx := s.DB.On(ctx, work.Tx)
	seen, err := s.fenceWork(tx, work)
	if err != nil {
		return nil, s.trackError(err)
	}
	rows := s.planRows(work.Events)
	if err := appendRows(tx, rows); err != nil {
		s.countRows(rows, err)
		return nil, s.trackError(err)
	}
	finishAcks, err := s.acknowledgeIn(tx, work)
	if err != nil {
		s.countRows(rows, err)
		return nil, s.trackError(err)
	}
	return func(_ context.Context, outcome error) bool {
		s.countRows(rows, s.trackError(outcome))
		finishAcks(outcome)
		if outcome == nil {
			s.advanceCheckpoint(seen)
		}
		return true
	}, nil
}

// fenceWork fences a handler's transaction. Its snapshot may be as old as the attempt, so it is
// checked against the attempt's checkpoint. Only a transaction that has SQLite's write lock, as
// one with a Once mark or events does, is sure to see the current checkpoint.
func (s *store) fenceWork(tx sqldb.Session, work *driver.UnitOfWork) (seen lease, err error) {
	if !work.InHandler() {
		return seen, nil
	}
	claimed := attemptOf(work).lease
	if !tx.Has("RaiseLease") || len(work.Marks) == 0 && len(work.Events) == 0 {
		return seen, claimed.fence(tx)
	}
	current, _ := s.currentLease()
	if current.id != claimed.id {
		return seen, dispatch.ErrClaimLost
	}
	return current.fenceWrite(tx)
}

// confirmLease replaces fenceWork for a transaction on another database. That cannot
// lock the lease, so this process's clock has to say whether the lease is still valid.
func (s *store) confirmLease(ctx context.Context, work *driver.UnitOfWork) error {
	if !work.InHandler() {
		return nil
	}
	claimed := attemptOf(work).lease
	valid := func() bool {
		current, _ := s.currentLease()
		return current.id == claimed.id && time.Now().Before(current.until)
	}
	if valid() {
		return nil
	}
	// On SQLite, a long transaction of the handler blocks renewals. If that
	// is still open, fence the lease in it. If it has ended, renew the lease now.
	for outer := work.Outer; outer != nil; outer = outer.Outer {
		if outer.Pool == s.DB.Pool {
			return claimed.fence(s.DB.On(ctx, outer.Tx))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if err := s.heartbeat(ctx); err != nil || !valid() {
		return dispatch.ErrClaimLost
	}
	return nil
}

func (s *store) Abort(work *driver.UnitOfWork) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range work.Events {
		s.unreserve(e)
	}
}
