package memory

import (
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// queue is one client's events. Store.mu guards it.
type queue struct {
	waiting   backlog
	size      int // entries that are waiting, parked or with a worker
	held      int // the sum over its routes
	crowdedAt int
	sleepers  int
	tight     bool   // too near a limit for the inbox
	room      signal // fires when the load falls
	store     *Store
	driver.Client
	dead deadLetters

	work          sync.Cond // wakes sleeping workers
	workers       []*worker
	busyKeys      map[string]*worker // with several workers: who has each key under way
	subscriptions map[string]*driver.Subscription
	once          map[driver.ID]*driver.Event // unsettled and dead events whose Once has run
	paused        bool
	warned        bool // of being crowded, since the load was last low
}

// Queue implements driver.Store.
func (s *Store) Queue(client driver.Client) driver.Queue {
	q := &queue{
		store: s, Client: client, crowdedAt: driver.HighWaterMark(client.MaxBacklog),
		subscriptions: map[string]*driver.Subscription{},
	}
	q.work.L = &s.mu
	q.retighten()
	if client.Workers > 1 {
		q.busyKeys = map[string]*worker{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[client.Name] = q
	return q
}

// load is what counts against MaxBacklog.
func (q *queue) load() int { return q.size + q.held + q.dead.size }

// full reports whether one more event would pass the limit.
func (q *queue) full(fromHandler bool) bool {
	over := func() bool {
		beyond := q.load() - q.MaxBacklog
		return beyond >= 0 && (!fromHandler || beyond >= q.MaxBacklog)
	}
	if over() {
		q.recall()
	}
	return over()
}

// overflows is full for an AtMostOnce client, which reserves no room for held events.
func (q *queue) overflows() bool {
	if q.size >= q.MaxBacklog {
		q.recall()
	}
	return q.size >= q.MaxBacklog
}

func (q *queue) push(s span) {
	q.waiting.push(s)
	q.size += s.size()
	q.store.pending += s.size()
	q.retighten()
	for range min(q.sleepers, s.size()) {
		q.sleepers--
		q.work.Signal()
	}
}

// shrink accounts for entries that have left the queue.
func (q *queue) shrink(n int) {
	q.size -= n
	q.room.fire()
	if q.warned && q.load() <= q.MaxBacklog/2 {
		q.warned = false
	}
	q.retighten()
	if q.store.pending -= n; q.store.pending == 0 {
		q.store.idle.fire()
	}
}

// recall makes the counts exact, and brings the worker back to the lock before its next event.
func (q *queue) recall() {
	if q.busyKeys == nil && len(q.workers) > 0 {
		q.workers[0].recall()
	}
}

func (q *queue) wakeAll() {
	q.sleepers = 0
	q.work.Broadcast()
	for _, w := range q.workers {
		w.interrupt.fire()
	}
}

func (q *queue) setPaused(paused bool) {
	q.paused = paused
	q.recall()
	q.wakeAll()
}

// dropQueued removes the entries of a subscription that has ended. One that
// awaits a retry goes too; one that is running is left to finish.
func (q *queue) dropQueued(subscription *driver.Subscription) {
	q.recall()
	dropped := 0
	ended := func(e entry) bool {
		if e.subscription != subscription {
			return false
		}
		q.forgetOnce(e.event)
		dropped++
		return true
	}
	q.waiting.deleteFunc(ended)
	for _, w := range q.workers {
		w.parked.deleteFunc(ended)
		if !w.retryAt.IsZero() && ended(w.current) {
			w.current, w.retryAt = entry{}, time.Time{}
			w.interrupt.fire()
		}
	}
	q.Dropped(dropped)
	q.shrink(dropped)
}

// subscriptionFor returns the subscription that takes the topic's events now, or nil.
func (q *queue) subscriptionFor(topic string) *driver.Subscription {
	if subscription := q.subscriptions[topic]; subscription != nil {
		return subscription
	}
	return q.subscriptions[driver.AllTopics]
}

func (q *queue) status() driver.Status {
	q.recall()
	status := driver.Status{Client: q.Name, Backlog: q.size, Dead: q.dead.size, MaxBacklog: q.MaxBacklog, Paused: q.paused}
	consider := func(e entry) {
		if e.event == nil {
			return
		}
		since := e.event.PublishedAt()
		if e.event.Extra != nil && !e.event.Due.IsZero() {
			since = e.event.Due
		}
		if status.Oldest.IsZero() || since.Before(status.Oldest) {
			status.Oldest = since
		}
	}
	consider(q.waiting.first())
	for _, w := range q.workers {
		consider(w.current)
		consider(w.parked.first())
	}
	return status
}
