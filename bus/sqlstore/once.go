package sqlstore

import (
	"context"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func (s *store) Once(ctx context.Context, work *driver.UnitOfWork) (bool, error) {
	if err := s.DB.Check(ctx, work); err != nil {
		return false, err
	}
	from, id := claimOf(work), work.Delivery.Event.ID
	added, err := s.DB.On(ctx, work.Tx).Count("MarkOnce", id[:], sqldb.MarkOwner(from.client), time.Now().UnixMicro(), from.lease.id)
	if s.noteError(err) != nil {
		return false, fmt.Errorf("bus: storing the mark of Once: %w", err)
	}
	return added > 0, nil
}

// endOnces ends the open Once transactions of leases that are gone. They can
// never commit, but while their process is frozen or cut off, the next attempt
// at their events would wait for their marks.
func (s *store) endOnces(ctx context.Context, leases []int64) error {
	if len(leases) == 0 {
		return nil
	}
	return s.DB.OnPool(ctx).Exec("EndOnces", sqldb.List(leases))
}

func moveMarks(tx sqldb.Session, from, into int64) error {
	return tx.Exec("MoveMarks", sqldb.MarkOwner(from), sqldb.MarkOwner(into))
}
