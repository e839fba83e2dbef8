package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// timerSearch chooses how far back a poll looks for due timers.
//
// While an older transaction is open, PostgreSQL passes over every timer that has since fired or been
// cancelled. So most polls look back only for timerLookBack. Now and then one sweeps all
// the past, for the timers of a downtime, and for those whose commit took longer than that.
type timerSearch struct{ nextSweep time.Time }

// from returns the time after which to search, in Unix microseconds. It is zero for a sweep.
func (t *timerSearch) from() int64 {
	now := time.Now()
	if now.Before(t.nextSweep) {
		return now.Add(-timerLookBack).UnixMicro()
	}
	return 0
}

// record follows a search that has taken that long, and fired that many timers.
func (t *timerSearch) record(from int64, took time.Duration, fired int) {
	switch {
	case fired == sqldb.TimerBatch: // more may be due, and they must not fall out of sight
		t.nextSweep = time.Time{}
	case from == 0:
		t.nextSweep = time.Now().Add(max(sweepEvery, slowJobFactor*min(took, sweepEvery)))
	}
}

// fireTimers moves a batch of due timers to the outbox, and returns their number.
func (s *store) fireTimers(ctx context.Context, from int64) (int, error) {
	return s.DB.FireTimers(ctx, "TimersToOutbox", from)
}
