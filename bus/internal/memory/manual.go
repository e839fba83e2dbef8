package memory

import (
	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// The methods in this file are for a store with Options.Manual.

// Dispatcher returns the queue's dispatcher. With Options.Fed it has one too.
func (q *Queue) Dispatcher() *dispatch.Dispatcher[Ref] { return q.scheduler.(*consumer).dispatcher }

// LastSeq returns how many messages have been queued so far, over all clients.
func (s *Store) LastSeq() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastSeq
}

// Duplicate queues a published event once more, whatever its idempotency key and the limits.
func (s *Store) Duplicate(e *driver.Event) {
	s.lock()
	defer s.mu.Unlock()
	if !e.ChangesTimer() {
		s.enqueueOrDelay(s.routeOf(e), e)
		s.updateAlarm()
	} else if pending := s.delayed.timers.byName[timerNameOf(e)]; pending != nil {
		pending.twice = true // a second timer would replace it
	} else {
		s.enqueue(e)
	}
}

// Withdrawn reports whether the event was a timer that has been cancelled or replaced.
func (s *Store) Withdrawn(e *driver.Event) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.withdrawn[e]
}

// DropAll empties every queue.
func (s *Store) DropAll() {
	s.lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		q.drop(nil)
	}
}
