package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const (
	// pollEvery bounds the wait for a delayed event, or one from another process.
	pollEvery    = 50 * time.Millisecond
	releaseBatch = 1000
)

// gather is the pause after a step that found n events. Under load it makes the
// steps few and large, and an idle bus never meets it.
func gather(n int) time.Duration {
	return min(time.Duration(n)*time.Millisecond/2, 15*time.Millisecond)
}

// release moves one batch of due events from the outbox to the queues, and
// returns their topics. Its transaction holds LockOutbox.
func release(tx sqldb.Session) (topics []string, err error) {
	now := time.Now().UnixMicro()
	err = tx.Each(func(rows driver.Rows) error {
		topics = append(topics, "")
		return rows.Scan(&topics[len(topics)-1])
	}, "ReleaseDue", now, releaseBatch)
	if err != nil || len(topics) == 0 {
		return topics, err
	}
	if err := tx.Exec("DeleteReleased", now, releaseBatch); err != nil {
		return nil, err
	}
	return topics, tx.Exec("FanOutNewest", len(topics))
}

// releaseAll releases what was committed before its transaction began.
func releaseAll(tx sqldb.Session) error {
	for {
		if topics, err := release(tx); err != nil || len(topics) < releaseBatch {
			return err
		}
	}
}

// keepReleasing releases this process's events at once, and polls for the rest.
func (s *store) keepReleasing() {
	var newest int64
	for nextPoll := time.Now(); s.sleep(time.Until(nextPoll), s.releaseNow); {
		var released []string
		ok := s.step("releasing events", func(ctx context.Context) error {
			if !time.Now().Before(nextPoll) {
				nextPoll = time.Now().Add(pollEvery)
				if due, err := s.poll(ctx, &newest); err != nil || !due {
					return err
				}
			}
			return s.db.Write(ctx, func(tx sqldb.Session) (err error) {
				released, err = release(tx)
				return err
			}, sqldb.LockOutbox)
		})
		s.mu.Lock()
		s.wakeReaders(released...)
		s.mu.Unlock()
		switch {
		case !ok:
			s.sleep(afterFailure, nil)
		case len(released) == releaseBatch:
			s.releaseNow.ring()
		case len(released) > 1:
			s.sleep(gather(len(released)), nil)
		}
	}
}

// poll wakes the readers if any process has released events since the newest
// one seen, and reports whether some are due in the outbox.
func (s *store) poll(ctx context.Context, newest *int64) (due bool, err error) {
	seen := *newest
	err = s.db.OnPool(ctx).Row("PollEvents", time.Now().UnixMicro()).Scan(newest, &due)
	if *newest != seen {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, q := range s.queues {
			q.wakeReader()
		}
	}
	return due, err
}

// wakeReaders needs s.mu.
func (s *store) wakeReaders(topics ...string) {
	for _, q := range s.queues {
		for _, topic := range topics {
			if q.handlerOf(topic) != nil {
				q.wakeReader()
				break
			}
		}
	}
}
