package sqldb

import (
	"errors"
	"fmt"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// nextNumber raises the transaction's counter. A rollback to a savepoint lowers
// it, so each staged event whose number is not below the new one is marked as undone.
func (s Session) nextNumber(work *driver.UnitOfWork) (int64, error) {
	number, err := s.raiseCounter(work)
	if err != nil {
		return 0, fmt.Errorf("bus: following the transaction's savepoints: %w", err)
	}
	for i, each := range slices.Backward(work.Standing) {
		if each.Number < number {
			break
		}
		if work.Undone == nil {
			work.Undone = map[*driver.Event]bool{}
		}
		work.Undone[each.Event], work.Standing = true, work.Standing[:i]
	}
	return number, nil
}

var errCounterReset = errors.New("RESET ALL has cleared the setting plugbus.published, which says what a savepoint has undone; reset settings by name, or before the first Publish")

// raiseCounter returns the counter's next value. It fails if something other than a rollback has cleared it.
func (s Session) raiseCounter(work *driver.UnitOfWork) (number int64, err error) {
	if len(work.Standing) > 0 {
		last := work.Standing[len(work.Standing)-1].Number
		if raised, err := s.Raw(s.fill("RaiseCounterFrom", last+1, last)); err != nil || raised == 1 {
			return last + 1, err
		}
	}
	if err := s.Row("RaiseCounter").Scan(&number); err != nil || number > 1 {
		return number, err
	}

	if len(work.Standing) > 0 {
		reset, err := s.Bool("HasCounterLock")
		if err != nil {
			return 0, err
		}
		if reset {
			// With the counter at 1 again, a later call would go on as if nothing had happened.
			return 0, errors.Join(errCounterReset, work.Tx.Rollback(s.ctx))
		}
	}
	return number, s.Exec("TakeCounterLock")
}
