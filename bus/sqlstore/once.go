package sqlstore

import (
	"context"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func (s *store) Once(ctx context.Context, work *driver.UnitOfWork) (bool, error) {
	if err := s.db.Check(ctx, work); err != nil {
		return false, err
	}
	it := work.Delivery.Claim.(*item)
	first, err := mark(s.db.On(ctx, work.Tx), sqldb.MarkOwner(it.client), work.Delivery.Event.ID, it.lease)
	if s.noteOutage(err) != nil {
		return false, fmt.Errorf("bus: storing the mark of Once: %w", err)
	}
	return first, nil
}

// mark stores that the owner has done the event, and reports whether it had no such mark yet.
func mark(tx sqldb.Session, owner string, id driver.ID, lease int64) (first bool, err error) {
	n, err := tx.Count("MarkOnce", id[:], owner, time.Now().UnixMicro(), lease)
	return n > 0, err
}

// endOnces ends the open Once transactions of leases that are gone. They can
// never commit, but while their process is frozen or cut off, the next attempt
// at their events would wait for their marks.
func (s *store) endOnces(ctx context.Context, leases []int64) error {
	if len(leases) == 0 {
		return nil
	}
	return s.db.OnPool(ctx).Exec("EndOnces", sqldb.List(leases))
}

func moveMarks(tx sqldb.Session, from, into int64) error {
	return tx.Exec("MoveMarks", sqldb.MarkOwner(from), sqldb.MarkOwner(into))
}
