package memory

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// recordRetry lists the event as waiting, until it leaves the queue. It needs Store.mu.
func (q *Queue) recordRetry(e *driver.Event, earlierAttempts int, outcome driver.Outcome, at time.Time) {
	w, known := q.retrying[e]
	if !known {
		q.lastRetrying++
		w = driver.WaitingEvent{Event: e, Position: q.lastRetrying}
	}
	w.Attempts, w.Error, w.RetryAt = earlierAttempts+outcome.Action.Attempts(), outcome.Failure.Brief(), at
	q.retrying[e] = w
}

// findRetrying returns the waiting events that have one of the IDs. It needs Store.mu.
func (q *Queue) findRetrying(ids []driver.ID) map[*driver.Event]driver.WaitingEvent {
	wanted := map[driver.ID]bool{}
	for _, id := range ids {
		wanted[id] = true
	}
	found := map[*driver.Event]driver.WaitingEvent{}
	for e, w := range q.retrying {
		if wanted[e.ID] {
			found[e] = w
		}
	}
	return found
}

func byPosition(waiting map[*driver.Event]driver.WaitingEvent) []driver.WaitingEvent {
	return slices.SortedFunc(maps.Values(waiting), func(x, y driver.WaitingEvent) int { return cmp.Compare(x.Position, y.Position) })
}

// Waiting implements driver.Admin.
func (s *Store) Waiting(_ context.Context, client string, after int64, limit int) (page []driver.WaitingEvent, err error) {
	err = s.withQueue(client, func(q *Queue) error {
		page = slices.DeleteFunc(byPosition(q.retrying), func(w driver.WaitingEvent) bool { return w.Position <= after })
		return nil
	})
	return page[:min(limit, len(page))], err
}

// RetryNow implements driver.Admin.
func (s *Store) RetryNow(_ context.Context, client string, ids []driver.ID) (n int, err error) {
	err = s.withQueue(client, func(q *Queue) error {
		found, now := q.findRetrying(ids), s.options.Clock.Now()
		for e, w := range found {
			w.RetryAt = now
			q.retrying[e] = w
		}
		q.scheduler.retryNow(func(e *driver.Event) bool { return found[e].Event != nil })
		n = len(found)
		return nil
	})
	return n, err
}

// GiveUp implements driver.Admin.
func (s *Store) GiveUp(_ context.Context, client string, ids []driver.ID) (n int, err error) {
	err = s.withQueue(client, func(q *Queue) error {
		found := q.findRetrying(ids)
		for _, w := range byPosition(found) {
			q.addDeadLetter(w.Event, w.Attempts, driver.Failure{Text: driver.GivenUp + w.Error})
		}
		q.scheduler.giveUp(func(e *driver.Event) bool { return found[e].Event != nil })
		n = len(found)
		return nil
	})
	return n, err
}
