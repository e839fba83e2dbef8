package sqlstore

import (
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const releaseBatch = 1000

// release moves one batch of due events from the outbox to the queues, and
// returns their topics. The transaction must hold LockOutbox.
func release(tx sqldb.Session) (topics []string, err error) {
	now := time.Now().UnixMicro()
	topics, err = sqldb.Column[string](tx, "ReleaseDue", now, releaseBatch)
	if err != nil || len(topics) == 0 {
		return nil, err
	}
	tx.Do("DeleteReleased", now, releaseBatch)
	return topics, tx.Exec("FanOutNewest", len(topics))
}

// releaseAll releases all due events that were committed before the transaction began.
func releaseAll(tx sqldb.Session) error {
	for {
		topics, err := release(tx)
		if err != nil || len(topics) < releaseBatch {
			return err
		}
	}
}

// keepReleasing releases this process's events at once. It polls for delayed events and those of other processes.
func (s *store) keepReleasing(life context.Context) {
	var newest int64
	for nextPoll := time.Now(); life.Err() == nil; {
		var released []string
		err := s.step("releasing events", func(ctx context.Context) error {
			if !time.Now().Before(nextPoll) {
				nextPoll = time.Now().Add(pollEvery)
				due, err := s.poll(ctx, &newest)
				if err != nil || !due {
					return err
				}
			}
			return s.DB.Write(ctx, func(tx sqldb.Session) (err error) {
				released, err = release(tx)
				return err
			}, sqldb.LockOutbox)
		})
		s.mu.Lock()
		s.wakeSubscribers(released...)
		s.mu.Unlock()
		switch {
		case err != nil:
			notify.Sleep(life, errorPause)
		case len(released) == releaseBatch:
			s.releaseNow.Send()
		default:
			notify.Sleep(life, batchPause(len(released)))
		}
		s.releaseNow.Wait(life, time.Until(nextPoll))
	}
}

// poll wakes the dispatchers if any process has released events since the newest
// one seen, and reports whether some are due in the outbox.
func (s *store) poll(ctx context.Context, newest *int64) (due bool, err error) {
	seen := *newest
	err = s.DB.OnPool(ctx).Row("PollEvents", time.Now().UnixMicro()).Scan(newest, &due)
	if *newest != seen {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, q := range s.queues {
			q.dispatcher.Wake()
		}
	}
	return due, err
}

// wakeSubscribers has the queues that handle any of the topics fetch again. It needs s.mu.
func (s *store) wakeSubscribers(topics ...string) {
	for _, q := range s.queues {
		if slices.ContainsFunc(topics, func(topic string) bool { return q.handlers.For(topic) != nil }) {
			q.dispatcher.Wake()
		}
	}
}
