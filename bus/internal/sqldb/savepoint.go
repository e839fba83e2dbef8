package sqldb

import (
	"errors"
	"fmt"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// nextNumber raises the transaction's counter, and returns its new value. A rollback to a
// savepoint lowers the counter, so a staged event with this number or a higher one was undone.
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
	// Each way begins with a statement that is no query, for the reason given at RaiseCounterFrom.
	if len(work.Standing) == 0 {
		if err := s.Exec("TakeCounterLock"); err != nil {
			return 0, err
		}
		err = s.Row("RaiseCounter").Scan(&number)
		return number, err
	}
	last := work.Standing[len(work.Standing)-1].Number
	raised, err := s.Raw(s.fill("RaiseCounterFrom", last+1, last))
	if err != nil || raised == 1 {
		return last + 1, err
	}
	if err := s.Row("RaiseCounter").Scan(&number); err != nil || number > 1 {
		return number, err
	}

	// The counter is at 1, so a rollback has undone all events, or RESET ALL has run.
	reset, err := s.Bool("HasCounterLock")
	if err != nil {
		return 0, err
	}
	if reset {
		// Roll back, as a later call would find the counter set and miss the reset.
		return 0, errors.Join(errCounterReset, work.Tx.Rollback(s.ctx))
	}
	return number, s.Exec("TakeCounterLock")
}
