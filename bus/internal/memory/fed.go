package memory

import "github.com/plugbus/plugbus/bus/internal/driver"

// This file is for a store with Options.Fed.

const (
	// maxFedBytes bounds each queue. MaxBacklog alone would allow 512 GiB, and no publisher is ever slowed down.
	maxFedBytes = 64 << 20
	// fedEventBytes is about what an event takes beside its texts.
	fedEventBytes = 256
)

// Offer queues an event that another store has released. A client that is full misses it.
func (s *Store) Offer(e *driver.Event) {
	s.lock()
	defer s.unlockAndWarn(s.routeOf(e))
	if !s.closed {
		s.enqueue(e)
	}
}

// Miss counts events that cannot be offered as dropped, for the topic's subscribers. For driver.AllTopics, that is everyone.
func (s *Store) Miss(topic string, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		if q.subscriptions.For(topic) != nil || topic == driver.AllTopics && len(q.subscriptions) > 0 {
			q.client.Dropped(n)
		}
	}
}

func (q *Queue) addBytes(s span) {
	for i := range s.size() {
		q.bytes += sizeOf(s.at(i).event)
	}
}

func (q *Queue) removeBytes(e *driver.Event) {
	if q.store.options.Fed {
		q.bytes -= sizeOf(e)
	}
}

func sizeOf(e *driver.Event) int {
	size := fedEventBytes + len(e.Key) + len(e.IdempotencyKey) + len(e.Data)
	for name, value := range e.Headers {
		size += len(name) + len(value)
	}
	return size
}
