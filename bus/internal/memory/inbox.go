package memory

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	inboxSize  = 512                    // a publisher that finds it full empties it
	lull       = 100 * time.Microsecond // after this long without events, the next skips the inbox
	yieldEvery = 64                     // events, while workers are behind
)

// inbox stands in front of the queues, for a burst of events that need no decision.
//
// A publisher appends to it under a lock that workers never touch, and is done.
// The sorter moves the events to the queues, a batch at a time, and wakes the
// workers. So a publisher's cost does not grow with the subscribers, and the
// busier the bus, the larger the batches. Store.lock empties the inbox first,
// so to all other calls an event in it has already been queued.
type inbox struct {
	mu         sync.Mutex // taken after Store.mu
	events     []*driver.Event
	latest     int64 // the UnixNano of the last event offered
	behind     bool  // the queues hold enough for each worker to have a batch
	untilYield int
	shut       bool
	sleeping   bool
	filled     sync.Cond // wakes the sorter
}

// offer takes the event, unless it needs the checks of the slow path. A lone
// event goes that way too, as the sorter would only add a wake-up to its latency.
func (in *inbox) offer(e *driver.Event) bool {
	in.mu.Lock()
	alone := e.UnixNano-in.latest > int64(lull)
	in.latest = e.UnixNano
	if r, known := e.Route.(*route); alone || !known || r.tight || in.shut || len(in.events) == inboxSize {
		in.mu.Unlock()
		return false
	}
	in.events = append(in.events, e)
	wake, yield := in.sleeping, in.behind && in.untilYield <= 0
	in.sleeping = false
	if in.untilYield--; yield {
		in.untilYield = yieldEvery
	}
	in.mu.Unlock()

	if wake {
		in.filled.Signal()
	}
	if yield {
		in.yield()
	}
	return true
}

// yield lends the publisher's processor to the workers. Events that are handled
// soon are still in the cache, and the garbage collector never has to mark them.
// If some other goroutine kept the processor for long, it is not offered again soon.
func (in *inbox) yield() {
	began := time.Now()
	runtime.Gosched()
	if time.Since(began) > 10*time.Millisecond {
		in.change(func() { in.untilYield = 32 * inboxSize })
	}
}

// change runs fn under the inbox's lock, for writing what offer reads.
func (in *inbox) change(fn func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	fn()
}

// await waits for an event, and reports false once the inbox is shut.
func (in *inbox) await() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.events) == 0 && !in.shut {
		in.sleeping = true
		in.filled.Wait()
	}
	return !in.shut
}

// sort is the sorter's goroutine.
func (s *Store) sort() {
	for s.inbox.await() {
		s.mu.Lock()
		s.emptyInbox()
		s.mu.Unlock()
	}
}

// lock takes s.mu, and brings the queues up to date.
func (s *Store) lock() {
	s.mu.Lock()
	s.emptyInbox()
}

func (s *Store) emptyInbox() {
	s.inbox.mu.Lock()
	events := s.inbox.events
	s.inbox.events, s.spare = s.spare, events[:0]
	s.inbox.behind = s.pending+len(events) >= 256+16*len(s.queues)
	s.inbox.mu.Unlock()

	s.enqueue(events...)
	clear(events)
}

// retighten keeps the inbox from overfilling the queue. Two inboxes of events
// can be on their way, one being sorted and one being filled; once those could
// call for a warning or a refusal, its routes are tight: their events take the slow path.
func (q *queue) retighten() {
	next := q.crowdedAt
	if q.warned {
		next = q.MaxBacklog
	}
	tight := q.load()+2*inboxSize >= next
	if tight == q.tight {
		return
	}
	q.tight = tight
	for _, subscription := range q.subscriptions {
		q.store.eachRoute(subscription, q.store.retighten)
	}
}

func (s *Store) retighten(r *route) {
	tight := slices.ContainsFunc(r.targets, func(t target) bool { return t.queue.tight })
	s.inbox.change(func() { r.tight = tight })
}
