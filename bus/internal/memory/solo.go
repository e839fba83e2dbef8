package memory

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// reclaimed, as a cursor, is past the end of any batch.
const reclaimed = math.MaxInt32

// soloWorker is the fast path: the driver.Worker of a client that has only one.
// It needs no dispatcher, as it takes all events in order and retries each in place.
//
// It takes the queue's first span as a batch, and steps through it without the
// lock. The entries stay in the queue meanwhile, so anyone with the lock can
// reclaim the batch: see how far the worker has come, and make it take the lock
// for its next event.
type soloWorker struct {
	queue    *Queue
	cursor   atomic.Int64 // how many entries of the batch Next has asked for
	batch    span         // written by the worker alone, under the lock
	delivery driver.Delivery
	extended bool // Extend has been called since Next

	// Guarded by Store.mu.
	batchActive bool  // the batch has not been reclaimed
	current     entry // taken from the queue, and not finished
	dead        bool  // current has become a dead letter
	dropped     bool  // current's subscription has ended
	position    int64 // of current in Queue.retrying, or zero
	retryAt     time.Time
	nextAttempt int
	retryWait   notify.Notifier // ends the wait for retryAt early
	sleeping    bool
	group       soloGroup
	work        sync.Cond // wakes it when it has no event
}

func newSoloWorker(q *Queue) *soloWorker {
	w := &soloWorker{queue: q, delivery: driver.Delivery{Client: q.client.Name}}
	w.work.L = &q.store.mu
	return w
}

// Next implements driver.Worker. Asking for an event is what acknowledges the
// one before it, so a delivery costs one atomic step.
func (w *soloWorker) Next(ctx context.Context) *driver.Delivery {
	i := w.cursor.Add(1) - 1
	if i < int64(w.batch.size()) {
		return w.deliver(w.batch.at(int(i)), 1)
	}
	return w.nextLocked(ctx)
}

func (w *soloWorker) deliver(e entry, attempt int) *driver.Delivery {
	w.delivery.Event, w.delivery.Attempt = e.event, attempt
	if w.delivery.Subscription != e.subscription { // spares a write barrier
		w.delivery.Subscription = e.subscription
	}
	return &w.delivery
}

func (w *soloWorker) nextLocked(ctx context.Context) *driver.Delivery {
	q, s := w.queue, w.queue.store
	s.mu.Lock()
	defer s.mu.Unlock()
	w.reclaim()
	w.batch = span{}
	if w.extended {
		w.endGroup()
	}

	for !w.retryAt.IsZero() {
		switch wait := time.Until(w.retryAt); {
		case s.closed:
			return nil
		case q.paused:
			w.retryWait.Wait(ctx, &s.mu, notify.Forever)
		case wait > 0:
			w.retryWait.Wait(ctx, &s.mu, wait)
		default:
			w.retryAt = time.Time{}
			return w.deliver(w.current, w.nextAttempt)
		}
	}
	if w.current.event != nil {
		q.retrying.remove(w.position)
		q.finish(w.current.event, w.dead)
	}
	w.current, w.position, w.dead, w.dropped = entry{}, 0, false, false

	for !s.closed {
		switch {
		case q.paused:
		case len(w.group.later) > 0:
			w.current = w.group.takeLater()
			return w.deliver(w.current, 1)
		case !q.waiting.empty():
			w.takeBatch()
			return w.deliver(w.batch.at(0), 1)
		}
		w.sleeping = true
		w.work.Wait()
	}
	return nil
}

func (w *soloWorker) takeBatch() {
	q := w.queue
	w.batch, w.batchActive = *q.waiting.spans.first(), true
	if q.account.Freed.Awaited() || q.account.Size() >= q.account.Limit {
		w.batch.to = w.batch.from + 1 // a waiting publisher must hear of the first event that leaves
	}
	w.cursor.Store(1)
}

// IsOutage implements driver.Worker.
func (w *soloWorker) IsOutage(context.Context, error) bool { return false }

// Settle implements driver.Worker.
func (w *soloWorker) Settle(_ context.Context, outcome driver.Outcome) error {
	q := w.queue
	var err error
	if outcome.Action == driver.Ack {
		err = q.store.releaseFromHandler(outcome.Events)
		if err == nil && !w.extended {
			return nil
		}
	}
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	w.reclaim()
	if w.extended {
		w.reachNext()
	}
	switch {
	case outcome.Action == driver.Ack && err == nil:
		for range outcome.More {
			w.reachNext()
		}
	case w.dead: // an operator has given it up during the attempt
	case outcome.Action == driver.GiveUp:
		q.addDeadLetter(w.current.event, w.delivery.Attempt, outcome.Failure)
		q.retrying.remove(w.position)
		w.dead = true
	case w.dropped:
		q.client.Dropped(1)
	default: // a Postpone, or an Ack that failed, comes only after the store has closed
		w.retryAt = time.Now().Add(outcome.Wait)
		w.position = q.retrying.record(w.position, w.current.event, w.delivery.Attempt-1, outcome, w.retryAt)
		w.nextAttempt = w.delivery.Attempt + outcome.Action.Attempts()
	}
	return err
}

func (w *soloWorker) newWorker() driver.Worker { return w }

func (w *soloWorker) wake() {
	w.retryWait.Notify()
	if w.sleeping {
		w.sleeping = false
		w.work.Signal()
	}
}

// reclaim ends the batch. The entries that the worker has finished leave the
// queue, and the one that it is at becomes current.
func (w *soloWorker) reclaim() {
	if !w.batchActive {
		return
	}
	q := w.queue
	w.batchActive = false
	asked := int(w.cursor.Swap(reclaimed))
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
		q.remove(finished)
	}
}

func (w *soloWorker) firsts() (events []*driver.Event) {
	if w.current.event != nil && !w.dead {
		events = append(events, w.current.event)
	}
	if len(w.group.later) > 0 {
		events = append(events, w.group.later[0].event)
	}
	return events
}

func (w *soloWorker) drop(subscription *driver.Subscription) (dropped []*driver.Event) {
	w.reclaim()
	dropped = w.group.drop(subscription)
	switch e := w.current.event; {
	case e == nil || w.current.subscription != subscription:
	case w.retryAt.IsZero():
		w.dropped = true
	default:
		w.queue.retrying.remove(w.position)
		w.current, w.position, w.retryAt = entry{}, 0, time.Time{}
		dropped = append(dropped, e)
	}
	w.queue.client.Dropped(len(dropped))
	w.wake()
	return dropped
}

func (w *soloWorker) retryNow(positions map[int64]bool) {
	if positions[w.position] && !w.retryAt.IsZero() {
		w.retryAt = time.Now()
		w.wake()
	}
}

func (w *soloWorker) giveUp(positions map[int64]bool) {
	if positions[w.position] {
		w.dead, w.retryAt = true, time.Time{}
		w.wake()
	}
}

func (w *soloWorker) stop() {
	w.reclaim()
	w.wake()
}
