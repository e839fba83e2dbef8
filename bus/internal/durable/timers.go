package durable

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// manyTimers is the number from which a count is reused. It reads every timer, and on SQLite may keep the only connection.
const manyTimers = 10_000

// timerCount is the latest count of the pending timers.
type timerCount struct {
	bySource  map[string]int // never changed
	goodUntil time.Time
}

// Timers implements driver.Admin. While the database does not answer it returns the
// latest count, as natsstore can tell the rest of a client's state without it.
func (b *Base) Timers(ctx context.Context) map[string]int {
	b.mu.Lock()
	latest := b.timerCount
	b.mu.Unlock()
	if time.Now().Before(latest.goodUntil) {
		return latest.bySource
	}
	bySource, err := b.countTimers(ctx)
	if err != nil {
		b.Log.Debug("pending timers are not counted", "error", err)
		return latest.bySource
	}

	total := 0
	for _, n := range bySource {
		total += n
	}
	latest = timerCount{bySource: bySource}
	if total >= manyTimers {
		latest.goodUntil = time.Now().Add(time.Duration(total) * countLifePerTimer)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.timerCount = latest
	return bySource
}

// NextTimers implements driver.Admin.
func (b *Base) NextTimers(ctx context.Context, source string, limit int) ([]*driver.Event, error) {
	return b.DB.NextTimers(ctx, source, limit)
}

func (b *Base) countTimers(ctx context.Context) (bySource map[string]int, err error) {
	connecting, cancel := context.WithTimeout(ctx, countConnectionWait)
	defer cancel()
	err = b.DB.WithConn(connecting, func(conn sqldb.Conn) (err error) {
		bySource, err = conn.CountTimers(ctx)
		return err
	})
	return bySource, err
}
