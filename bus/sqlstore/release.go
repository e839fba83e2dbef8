package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// releaseBatch is as large as a batch of timers, so that a full one of those is followed by the next at once.
const releaseBatch = sqldb.TimerBatch

// release moves one batch of due events from the outbox to the queues, and
// returns their number. The transaction must hold LockOutbox.
func release(tx sqldb.Session) (n int, err error) {
	now := time.Now().UnixMicro()
	n, err = tx.Count("ReleaseDue", now, releaseBatch)
	if err != nil || n == 0 {
		return 0, err
	}
	tx.Do("DeleteReleased", now, releaseBatch)
	return n, tx.Exec("FanOutNewest", n)
}

// releaseAll releases all due events that were committed before the transaction began.
func releaseAll(tx sqldb.Session) error {
	for {
		n, err := release(tx)
		if err != nil || n < releaseBatch {
			return err
		}
	}
}

// commitRelease is release in a transaction of its own. Unless asked for, delayed events may be left out.
func (s *store) commitRelease(ctx context.Context, delayed bool) (n int, err error) {
	if s.DB.OneWriter {
		err = s.DB.Write(ctx, func(tx sqldb.Session) (err error) {
			n, err = release(tx)
			return err
		})
		return n, err
	}
	step := sqldb.Step{Query: "ReleaseUndelayed", Numbers: []int64{releaseBatch}}
	if delayed {
		step = sqldb.Step{Query: "ReleaseDue", Numbers: []int64{time.Now().UnixMicro(), releaseBatch}}
	}
	return s.DB.WriteAtOnce(ctx, sqldb.LockOutbox, step)
}

// releaseAllDue releases the events that are committed and due, without waiting
// for keepReleasing, which may not run yet. It writes only if there are any.
func (s *store) releaseAllDue(ctx context.Context, withTimers bool) error {
	var due dueIn
	err := s.DB.Read(ctx, func(tx sqldb.Session) error {
		return tx.Row("AnyDue", time.Now().UnixMicro()).Scan(&due.outbox, &due.timers)
	})
	due.timers = due.timers && withTimers
	for fired := sqldb.TimerBatch; due.timers && fired == sqldb.TimerBatch && err == nil; {
		fired, err = s.fireTimers(ctx, 0)
	}
	for released := releaseBatch; (due.outbox || due.timers) && released == releaseBatch && err == nil; {
		released, err = s.commitRelease(ctx, true)
	}
	return err
}

// keepReleasing releases this process's events at once. It polls for delayed events, timers and those of other processes.
func (s *store) keepReleasing(life context.Context) {
	poller := poller{store: s}
	for nextPoll := time.Now(); life.Err() == nil; {
		var released int
		err := s.step("releasing events", func(ctx context.Context) (err error) {
			due := false
			if !time.Now().Before(nextPoll) {
				nextPoll = time.Now().Add(pollEvery)
				due, err = poller.poll(ctx)
				if err != nil {
					return err
				}
			}
			own := s.takeUnreleased()
			if !due && len(own) == 0 {
				return nil
			}
			released, err = s.commitRelease(ctx, due)
			woken := s.wakeFor(own)
			if released > woken {
				nextPoll = time.Now() // only a poll tells the other events' topics
			}
			return err
		})
		switch {
		case err != nil:
			notify.Sleep(life, errorPause)
		case released == releaseBatch:
			nextPoll = time.Now()
		default:
			notify.Sleep(life, batchPause(released))
		}
		s.releaseNow.Wait(life, time.Until(nextPoll))
	}
}

func (s *store) takeUnreleased() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.unreleased
	s.unreleased = map[string]int{}
	return taken
}

// wakeFor wakes the subscribers of events that are counted by topic, and returns the number of those events.
func (s *store) wakeFor(events map[string]int) (total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for topic, n := range events {
		s.wakeSubscribers(topic)
		total += n
	}
	return total
}

// wakeSubscribers has the queues that get the topic's events fetch again. It needs s.mu.
func (s *store) wakeSubscribers(topic string) {
	for _, c := range s.subscribersOf(topic) {
		if c.queue != nil {
			c.queue.dispatcher.Wake()
		}
	}
	if s.feed.follows(topic) {
		s.feed.readNow.Send()
	}
}
