package sqlstore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func (s *store) Once(ctx context.Context, work *driver.UnitOfWork, deliveries []*driver.Delivery) ([]*driver.Delivery, error) {
	if err := s.DB.PrepareMarks(ctx, work); err != nil {
		return nil, err
	}
	added, err := addMarks(s.DB.On(ctx, work.Tx), attemptOf(work), eventIDs(deliveries))
	if err != nil {
		return nil, fmt.Errorf("bus: storing the mark of Once: %w", s.trackError(err))
	}
	return slices.DeleteFunc(slices.Clone(deliveries), func(d *driver.Delivery) bool { return !added[d.Event.ID] }), nil
}

// addMarks returns the IDs that had no mark. The usual case of one ID has a quicker statement.
func addMarks(tx sqldb.Session, a attempt, ids []driver.ID) (map[driver.ID]bool, error) {
	owner := sqldb.MarkOwner(a.client)
	if len(ids) > 1 {
		return tx.AddMarks(owner, ids, a.lease.id)
	}
	n, err := tx.Count("MarkOnce", ids[0][:], owner, time.Now().UnixMicro(), a.lease.id)
	return map[driver.ID]bool{ids[0]: n > 0}, err
}

func (s *store) UndoOnce(ctx context.Context, work *driver.UnitOfWork, deliveries []*driver.Delivery) error {
	err := s.DB.On(ctx, work.Tx).DeleteMarks(sqldb.MarkOwner(attemptOf(work).client), eventIDs(deliveries))
	if err != nil {
		return fmt.Errorf("bus: removing marks of Once: %w", s.trackError(err))
	}
	return nil
}

func eventIDs(deliveries []*driver.Delivery) []driver.ID {
	ids := make([]driver.ID, len(deliveries))
	for i, d := range deliveries {
		ids[i] = d.Event.ID
	}
	return ids
}
