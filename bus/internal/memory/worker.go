package memory

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// recalled, as a cursor, is past the end of any batch.
const recalled = math.MaxInt32

// worker implements driver.Worker.
//
// A client's only worker borrows the queue's first span as a batch, and steps
// through it without the lock. The entries stay in the queue meanwhile, so
// anyone with the lock can recall the batch: see how far the worker has come,
// and send it back to the lock for its next event.
//
// Several workers take one entry at a time instead. An entry whose key is under
// way is parked with the worker that has that key.
type worker struct {
	queue    *queue
	cursor   atomic.Int64 // how many entries of the batch Next has asked for
	batch    span         // written by the worker alone, under the lock
	delivery driver.Delivery

	// Guarded by Store.mu.
	lent      bool  // the batch has not been recalled
	current   entry // taken from the queue and not yet settled
	burying   bool  // the last event is dead, but still counts in Store.pending
	retryAt   time.Time
	interrupt signal // ends the wait for retryAt
	key       string // its entry in busyKeys
	parked    backlog
}

// Worker implements driver.Queue.
func (q *queue) Worker() driver.Worker {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	w := &worker{queue: q, delivery: driver.Delivery{Client: q.Name}}
	q.workers = append(q.workers, w)
	return driver.Scheduled{OwnScheduler: w}
}

// Next implements driver.Worker. Asking for an event is what settles the one
// before it, so a delivery costs one atomic step.
func (w *worker) Next(ctx context.Context) *driver.Delivery {
	if i := w.cursor.Add(1) - 1; i < int64(w.batch.size()) {
		return w.deliver(w.batch.at(int(i)), 1)
	}
	return w.nextLocked(ctx)
}

func (w *worker) deliver(e entry, attempt int) *driver.Delivery {
	w.delivery.Event, w.delivery.Attempt = e.event, attempt
	if w.delivery.Subscription != e.subscription { // spares a write barrier
		w.delivery.Subscription = e.subscription
	}
	return &w.delivery
}

func (w *worker) nextLocked(ctx context.Context) *driver.Delivery {
	q, s := w.queue, w.queue.store
	s.mu.Lock()
	defer s.mu.Unlock()
	w.recall()
	w.batch = span{}

	for !w.retryAt.IsZero() && !s.closed && ctx.Err() == nil {
		switch wait := time.Until(w.retryAt); {
		case q.paused:
			s.await(ctx, &w.interrupt, nil)
		case wait > 0:
			s.await(ctx, &w.interrupt, time.After(wait))
		default:
			w.retryAt = time.Time{}
			return w.deliver(w.current, w.delivery.Attempt+1)
		}
	}
	if !w.retryAt.IsZero() {
		return nil
	}
	if w.current.event != nil {
		q.forgetOnce(w.current.event)
		w.current = entry{}
		q.shrink(1)
	}
	if w.burying {
		w.burying = false
		q.size++
		q.shrink(1)
	}

	for !s.closed {
		if e := w.take(); e.event != nil {
			return w.deliver(e, 1)
		}
		if !w.parked.empty() {
			s.await(context.Background(), &w.interrupt, nil) // paused, and no other worker may take these
			continue
		}
		q.sleepers++
		q.work.Wait()
	}
	return nil
}

// take returns the worker's next entry, or the zero entry.
func (w *worker) take() entry {
	q := w.queue
	if q.busyKeys != nil {
		return w.takeFreeKey()
	}
	if q.paused || q.waiting.empty() {
		return entry{}
	}
	w.batch, w.lent = *q.waiting.spans.first(), true
	if q.room.waiting != nil || q.load() >= q.MaxBacklog {
		w.batch.to = w.batch.from + 1 // a waiting publisher must hear of the first event that leaves
	}
	w.cursor.Store(1)
	return w.batch.at(0)
}

func (w *worker) takeFreeKey() entry {
	q := w.queue
	if w.parked.empty() {
		delete(q.busyKeys, w.key)
		w.key = ""
	}
	if q.paused {
		return entry{}
	}
	if !w.parked.empty() {
		w.current = w.parked.take(1).at(0)
		return w.current
	}
	for !q.waiting.empty() {
		one := q.waiting.take(1)
		e := one.at(0)
		if owner := q.busyKeys[e.event.Key]; owner != nil {
			owner.parked.push(one)
			continue
		}
		w.current, w.key = e, e.event.Key
		q.busyKeys[w.key] = w
		return e
	}
	return entry{}
}

// recall ends the batch. The entries that the worker has finished leave the
// queue, and the one that it is at becomes current.
func (w *worker) recall() {
	if !w.lent {
		return
	}
	q := w.queue
	w.lent = false
	asked := int(w.cursor.Swap(recalled))
	finished := min(asked-1, w.batch.size())
	if finished < w.batch.size() {
		w.current = w.batch.at(finished)
	}
	if len(q.once) > 0 {
		for i := range finished {
			q.forgetOnce(w.batch.at(i).event)
		}
	}
	q.waiting.take(min(asked, w.batch.size()))
	if finished > 0 {
		q.shrink(finished)
	}
}

// Done implements driver.Worker.
func (w *worker) Done(_ context.Context, held []*driver.Event) error {
	if len(held) == 0 {
		return nil
	}
	s := w.queue.store
	s.lock()
	defer s.mu.Unlock()
	if s.closed {
		return driver.ErrStopped
	}
	s.releaseHeld(held)
	return nil
}

// Retry implements driver.Worker.
func (w *worker) Retry(_ context.Context, _ driver.Failure, wait time.Duration) error {
	q := w.queue
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	w.recall()
	if ended := w.current.subscription; q.subscriptions[ended.Topic] != ended {
		q.Dropped(1)
		return nil
	}
	w.retryAt = time.Now().Add(wait)
	return nil
}

// Bury implements driver.Worker.
func (w *worker) Bury(_ context.Context, failure driver.Failure) error {
	q := w.queue
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	w.recall()
	q.dead.add(driver.DeadLetter{
		Event: w.current.event, Attempts: w.delivery.Attempt, Error: failure.Text, Stack: failure.Stack, DiedAt: time.Now(),
	})
	// The letter takes over the event's room and its Once mark. Flush still has
	// to wait for the worker, which is yet to log it.
	w.current, w.burying = entry{}, true
	q.size--
	return nil
}
