package bustest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// queue implements driver.Queue. It is guarded by store.mu.
type queue struct {
	driver.Client
	store *store
	turns chan *turn // to the workers; has room for the one turn there can be

	subscriptions map[string]*driver.Subscription
	entries       []*entry // a running one stays here until it is settled
	dead          []driver.DeadLetter
	buried        int64
	once          map[driver.ID]bool
	paused        bool
	hasWorkers    bool
}

// entry is one event in one queue.
type entry struct {
	queue        *queue
	event        *driver.Event
	subscription *driver.Subscription
	number       int
	attempt      int
	unordered    bool // delayed or redriven, so it has left the order of its key
	repeats      int  // how often chaos has made it come again
}

func (s *store) Queue(client driver.Client) driver.Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := &queue{
		Client: client, store: s, turns: make(chan *turn, 1),
		subscriptions: map[string]*driver.Subscription{}, once: map[driver.ID]bool{},
	}
	s.queues = append(s.queues, q)
	return q
}

func (s *store) queue(client string) *queue {
	for _, q := range s.queues {
		if q.Name == client {
			return q
		}
	}
	return nil
}

func (q *queue) Subscribe(_ context.Context, subscriptions ...*driver.Subscription) error {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	for _, subscription := range subscriptions {
		q.store.wanted[subscription.Topic] = true
		if !q.Elsewhere {
			q.subscriptions[subscription.Topic] = subscription
		}
	}
	return nil
}

func (q *queue) Unsubscribe(_ context.Context, subscription *driver.Subscription) error {
	s := q.store
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(q.subscriptions, subscription.Topic)
	before := len(q.entries)
	q.entries = slices.DeleteFunc(q.entries, func(e *entry) bool {
		return e.subscription == subscription && (s.running == nil || s.running.entry != e)
	})
	q.Dropped(before - len(q.entries))
	return nil
}

func (q *queue) Worker() driver.Worker {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	q.hasWorkers = true
	return driver.Scheduled{OwnScheduler: &worker{queue: q}}
}

func (q *queue) subscription(topic string) *driver.Subscription {
	return cmp.Or(q.subscriptions[topic], q.subscriptions[driver.AllTopics])
}

func (q *queue) ready() bool { return len(q.entries) > 0 && q.hasWorkers && !q.paused }

// load is what counts against MaxBacklog.
func (q *queue) load() int {
	n := len(q.entries) + len(q.dead)
	for topic, held := range q.store.held {
		if q.subscription(topic) != nil {
			n += held
		}
	}
	return n
}

func (q *queue) push(e *driver.Event, subscription *driver.Subscription, unordered bool) {
	q.store.queued++
	q.entries = append(q.entries, &entry{queue: q, event: e, subscription: subscription, number: q.store.queued, attempt: 1, unordered: unordered})
}

func (q *queue) remove(e *entry) {
	switch i := slices.Index(q.entries, e); {
	case i == 0:
		q.entries = q.entries[1:]
	case i > 0:
		q.entries = slices.Delete(q.entries, i, i+1)
	}
}

func (q *queue) bury(e *entry, failure driver.Failure) {
	q.remove(e)
	q.buried++
	q.dead = append(q.dead, driver.DeadLetter{
		Event: e.event, Position: q.buried, Attempts: e.attempt, Error: failure.Text, Stack: failure.Stack, DiedAt: q.store.now,
	})
}

// worker implements driver.Worker.
type worker struct {
	queue *queue
	turn  *turn
}

// Next ends the previous turn. Only now has the bus counted and reported it.
func (w *worker) Next(ctx context.Context) *driver.Delivery {
	s := w.queue.store
	if w.turn != nil {
		s.mu.Lock()
		s.endTurn()
		s.mu.Unlock()
		w.turn = nil
	}
	select {
	case w.turn = <-w.queue.turns:
		self := goroutine()
		s.mu.Lock()
		defer s.mu.Unlock()
		w.turn.worker = self
		return &w.turn.delivery
	case <-ctx.Done():
		return nil
	}
}

func (w *worker) Done(_ context.Context, held []*driver.Event) error {
	s := w.queue.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.turn.fault == failAfterWork {
		return errChaos
	}
	s.releaseHeld(held)
	if w.turn.fault != duplicate {
		w.queue.remove(w.turn.entry)
	}
	return nil
}

func (w *worker) Retry(context.Context, driver.Failure, time.Duration) error {
	w.queue.store.mu.Lock()
	defer w.queue.store.mu.Unlock()
	w.turn.entry.attempt++
	return nil
}

func (w *worker) Bury(_ context.Context, failure driver.Failure) error {
	w.queue.store.mu.Lock()
	defer w.queue.store.mu.Unlock()
	w.queue.bury(w.turn.entry, failure)
	return nil
}
