package bustest

import (
	"cmp"
	"context"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

func (s *store) Status(context.Context) ([]driver.Status, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []driver.Status
	for _, q := range s.queues {
		status := driver.Status{Client: q.Name, Backlog: len(q.entries), Dead: len(q.dead), MaxBacklog: q.MaxBacklog, Paused: q.paused}
		if len(q.entries) > 0 {
			oldest := q.entries[0].event
			if status.Oldest = oldest.Due; oldest.Due.IsZero() {
				status.Oldest = oldest.PublishedAt()
			}
		}
		all = append(all, status)
	}
	return all, nil
}

func (s *store) DeadLetters(_ context.Context, client string, after int64, limit int) (page []driver.DeadLetter, err error) {
	err = s.withQueue(client, func(q *queue) {
		for _, letter := range q.dead {
			if letter.Position > after && len(page) < limit {
				page = append(page, letter)
			}
		}
	})
	return page, err
}

// Redrive leaves a letter where it is if its subscription has ended.
func (s *store) Redrive(_ context.Context, client string, which driver.Selection) (int, error) {
	var kept error
	n, err := s.takeLetters(client, which, func(q *queue, e *driver.Event) bool {
		subscription := q.subscription(e.Topic)
		if subscription == nil {
			kept = driver.Unsubscribed(client, e.Topic)
			return false
		}
		q.push(e, subscription, true)
		return true
	})
	return n, cmp.Or(err, kept)
}

func (s *store) Discard(_ context.Context, client string, which driver.Selection) (int, error) {
	return s.takeLetters(client, which, func(*queue, *driver.Event) bool { return true })
}

func (s *store) Pause(_ context.Context, client string, paused bool) error {
	return s.withQueue(client, func(q *queue) { q.paused = paused && !s.sealed })
}

// takeLetters offers the selected dead letters to take, and removes those that it accepts.
func (s *store) takeLetters(client string, which driver.Selection, take func(*queue, *driver.Event) bool) (n int, err error) {
	err = s.withQueue(client, func(q *queue) {
		var kept []driver.DeadLetter
		for _, letter := range q.dead {
			if selected := which.All || slices.Contains(which.IDs, letter.Event.ID); !selected || !take(q, letter.Event) {
				kept = append(kept, letter)
			}
		}
		n, q.dead = len(q.dead)-len(kept), kept
	})
	return n, err
}

func (s *store) withQueue(client string, fn func(*queue)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queue(client)
	if q == nil {
		return driver.ErrNoClient
	}
	fn(q)
	return nil
}
