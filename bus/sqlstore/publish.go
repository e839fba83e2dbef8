package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/seam"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func (s *store) Publish(ctx context.Context, e *seam.Event) error {
	err := s.admit(ctx, e, 1, time.Time{})
	if errors.Is(err, seam.ErrFull) {
		if e.Repeat = s.db.On(ctx, s.db.Pool).KeyTaken(e); e.Repeat {
			return nil
		}
		err = s.admit(ctx, e, 1, time.Now().Add(seam.RoomWait))
	}
	if err != nil {
		return err
	}
	events := []*seam.Event{e}
	err = s.storing(events, func(rows []newRow) error { return s.publishes.do(ctx, &write{rows: rows}) })
	if err != nil {
		s.Abort(&seam.Work{Events: events})
		return fmt.Errorf("bus: storing an event of %q: %w", e.Topic, err)
	}
	return nil
}

// Hold writes nothing: see appendOutbox for why Commit does.
func (s *store) Hold(ctx context.Context, work *seam.Work, e *seam.Event) error {
	if work.Tx != nil {
		if err := s.db.Check(ctx, work); err != nil {
			return err
		}
	}
	limits := 1
	if work.Delivery != nil {
		limits = 2
	}
	err := s.admit(ctx, e, limits, time.Time{})
	if errors.Is(err, seam.ErrFull) && work.Tx != nil && s.db.On(ctx, work.Tx).KeyTaken(e) {
		return s.admit(ctx, e, unlimited, time.Time{}) // a repeat needs no room
	}
	return err
}

func (s *store) Commit(ctx context.Context, work *seam.Work) error {
	if s.isClosing() {
		return seam.ErrStopped
	}
	tx := s.db.On(ctx, work.Tx)
	if work.Delivery != nil {
		lease := work.Delivery.Claim.(*item).lease
		err := s.db.Check(ctx, work)
		if errors.Is(err, sqldb.ErrOtherDatabase) {
			return s.commitElsewhere(ctx, work, lease)
		}
		if err == nil {
			err = fence(tx, lease)
		}
		if err != nil {
			return s.noteOutage(err)
		}
	}
	return s.storing(work.Events, func(rows []newRow) error {
		if err := appendRows(tx, rows); err != nil {
			return err
		}
		return work.Tx.Commit()
	})
}

// commitElsewhere commits a handler's transaction on another database, where nothing can be locked.
func (s *store) commitElsewhere(ctx context.Context, work *seam.Work, lease int64) error {
	if err := s.confirm(ctx, lease, work.Outer); err != nil {
		return err
	}
	return work.Tx.Commit()
}

func (s *store) Abort(work *seam.Work) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range work.Events {
		s.unhold(e)
	}
	s.room.fire()
}
