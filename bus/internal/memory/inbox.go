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
	burstGap   = 100 * time.Microsecond // after this long without events, the next skips the inbox
	yieldEvery = 64                     // events, while workers are behind
)

// inbox stands in front of the queues, for a burst of events that need no capacity check.
//
// A publisher appends to it under a lock that workers never touch, and is done.
// The router goroutine moves the events to the queues, a batch at a time, and wakes the
// workers. So a publisher's cost does not grow with the subscribers, and the
// busier the bus, the larger the batches. Store.lock empties the inbox first,
// so to all other calls an event in it has already been queued.
type inbox struct {
	mu         sync.Mutex // taken after Store.mu
	events     []*driver.Event
	latest     int64 // the UnixNano of the last event offered
	behind     bool  // the queues hold enough for each worker to have a batch
	untilYield int
	closed     bool
	sleeping   bool
	filled     sync.Cond // wakes the router
}

// offer takes the event, unless it needs the checks of the slow path. A lone
// event goes that way too, as the router would only add a wake-up to its latency.
func (in *inbox) offer(e *driver.Event) bool {
	in.mu.Lock()
	lone := e.UnixNano-in.latest > int64(burstGap)
	in.latest = e.UnixNano
	r, known := e.Route.(*route)
	if lone || !known || r.nearLimit || in.closed || len(in.events) == inboxSize {
		in.mu.Unlock()
		return false
	}
	in.events = append(in.events, e)
	wake, yield := in.sleeping, in.behind && in.untilYield <= 0
	in.sleeping = false
	in.untilYield--
	if yield {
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
// A slow yield means that some other goroutine got the processor, so the next one is put off.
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

// await waits for an event, and reports false once the inbox is closed.
func (in *inbox) await() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.events) == 0 && !in.closed {
		in.sleeping = true
		in.filled.Wait()
	}
	return !in.closed
}

// routeInbox is the router goroutine.
func (s *Store) routeInbox() {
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

// updateNearLimit keeps the inbox from overfilling the queue. Two inboxes of
// events can be on their way, one being routed and one being filled. Once those
// could call for a warning or a refusal, the queue's topics bypass the inbox.
func (q *Queue) updateNearLimit() {
	near := q.account.Size()+2*inboxSize >= q.account.NextThreshold()
	if near == q.nearLimit {
		return
	}
	q.nearLimit = near
	for _, subscription := range q.subscriptions {
		q.store.eachRoute(subscription, q.store.updateNearLimit)
	}
}

func (s *Store) updateNearLimit(r *route) {
	near := slices.ContainsFunc(r.targets, func(t target) bool { return t.queue.nearLimit })
	s.inbox.change(func() { r.nearLimit = near })
}
