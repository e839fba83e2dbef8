package memory

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// retryList is a client's waiting events, by position. Whoever runs an event keeps its position,
// which is zero until it has failed. A removed event leaves a gap until half are gaps.
type retryList struct {
	size   int
	events []driver.WaitingEvent // a gap has no Event
	last   int64
}

// from returns the events and gaps at or after the position.
func (l *retryList) from(position int64) []driver.WaitingEvent {
	i, _ := slices.BinarySearchFunc(l.events, position, func(w driver.WaitingEvent, p int64) int { return cmp.Compare(w.Position, p) })
	return l.events[i:]
}

// at returns the event at the position, or nil. The pointer is valid until the list changes.
func (l *retryList) at(position int64) *driver.WaitingEvent {
	if position == 0 {
		return nil
	}
	rest := l.from(position)
	if len(rest) == 0 || rest[0].Position != position || rest[0].Event == nil {
		return nil
	}
	return &rest[0]
}

// record lists the event as waiting until the given time, and returns its position.
func (l *retryList) record(position int64, e *driver.Event, earlierAttempts int, outcome driver.Outcome, at time.Time) int64 {
	if position == 0 {
		l.size++
		l.last++
		position = l.last
		l.events = append(l.events, driver.WaitingEvent{Event: e, Position: position})
	}
	w := l.at(position)
	w.Attempts, w.Error, w.RetryAt = earlierAttempts+outcome.Action.Attempts(), outcome.Failure.Brief(), at
	return position
}

// remove takes out the event at the position, if there is one.
func (l *retryList) remove(position int64) {
	w := l.at(position)
	if w == nil {
		return
	}
	*w = driver.WaitingEvent{Position: position}
	l.size--
	if l.size <= len(l.events)/2 {
		l.events = slices.Clone(slices.DeleteFunc(l.events, func(w driver.WaitingEvent) bool { return w.Event == nil }))
	}
}

// find returns the events that have one of the IDs, in order.
func (l *retryList) find(ids []driver.ID) (found []driver.WaitingEvent) {
	wanted := map[driver.ID]bool{}
	for _, id := range ids {
		wanted[id] = true
	}
	for _, w := range l.events {
		if w.Event != nil && wanted[w.Event.ID] {
			found = append(found, w)
		}
	}
	return found
}

// Waiting implements driver.Admin.
func (s *Store) Waiting(_ context.Context, client string, after int64, limit int) (page []driver.WaitingEvent, err error) {
	err = s.withQueue(client, func(q *Queue) error {
		for _, w := range q.retrying.from(after) {
			if len(page) == limit {
				break
			}
			if w.Event != nil && w.Position > after {
				page = append(page, w)
			}
		}
		return nil
	})
	return page, err
}

// RetryNow implements driver.Admin.
func (s *Store) RetryNow(_ context.Context, client string, ids []driver.ID) (int, error) {
	positions := map[int64]bool{}
	err := s.withQueue(client, func(q *Queue) error {
		now := s.options.Clock.Now()
		for _, w := range q.retrying.find(ids) {
			q.retrying.at(w.Position).RetryAt = now
			positions[w.Position] = true
		}
		q.scheduler.retryNow(positions)
		return nil
	})
	return len(positions), err
}

// GiveUp implements driver.Admin.
func (s *Store) GiveUp(_ context.Context, client string, ids []driver.ID) (int, error) {
	positions := map[int64]bool{}
	err := s.withQueue(client, func(q *Queue) error {
		for _, w := range q.retrying.find(ids) {
			q.addDeadLetter(w.Event, w.Attempts, driver.Failure{Text: driver.GivenUp + w.Error})
			q.retrying.remove(w.Position)
			positions[w.Position] = true
		}
		q.scheduler.giveUp(positions)
		if q.client.PerProcess { // it keeps no dead letters
			q.client.Dropped(q.discard(driver.Selection{All: true}))
		}
		return nil
	})
	return len(positions), err
}
