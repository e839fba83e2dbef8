package dispatch

import (
	"container/heap"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// worker implements driver.Worker.
type worker[R any] struct {
	*Dispatcher[R]
	message *Message[R] // written under Dispatcher.mu

	delivery   driver.Delivery
	settlement [1]Settlement[R] // the latest, which takes effect here at the next call of Next
	failed     bool             // the store returned an error for it
}

// Worker returns a worker, for one goroutine of the bus.
func (d *Dispatcher[R]) Worker() driver.Worker {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := &worker[R]{Dispatcher: d}
	d.workers = append(d.workers, w)
	return w
}

func (w *worker[R]) Next(ctx context.Context) *driver.Delivery {
	for {
		w.finish()
		m := w.await()
		if m == nil {
			return nil
		}
		if !w.options.AtMostOnce || w.beginOnlyAttempt(ctx) {
			w.delivery = driver.Delivery{
				Client: w.options.Name, Event: m.Event, Subscription: m.Subscription, Attempt: m.Attempts + 1, Err: m.Err, Claim: m,
			}
			return &w.delivery
		}
	}
}

// beginOnlyAttempt records an AtMostOnce attempt before it is made, so that not
// even a crash repeats it. It reports whether the attempt may go ahead.
func (w *worker[R]) beginOnlyAttempt(ctx context.Context) bool {
	interrupted := w.message.Attempts > 0
	if interrupted || w.options.Overflowing != nil && w.options.Overflowing() {
		_ = w.Settle(ctx, driver.Outcome{Action: driver.Drop}) // after an error the message comes again
		return false
	}
	return w.Settle(ctx, driver.Outcome{Action: driver.Begin}) == nil
}

// IsOutage is the outage rule. An attempt does not count if the store was down
// at any time during it, refused its work, or is where its error came from.
func (w *worker[R]) IsOutage(ctx context.Context, cause error) (outage bool) {
	health := w.options.Health
	if health == nil {
		return false
	}
	defer func() { _ = recover() }() // the Unwrap methods of a handler's error may panic
	last := health.LastOutage(ctx)
	return last.After(w.message.began) || errors.Is(cause, ErrClaimLost) || health.Caused(ctx, cause, last)
}

func (w *worker[R]) Settle(ctx context.Context, outcome driver.Outcome) error {
	m := w.message
	if outcome.Action == driver.Retry || outcome.Action == driver.Postpone {
		m.RetryAt = w.options.Clock.Now().Add(outcome.Wait)
	}
	w.settlement[0] = Settlement[R]{m, outcome}
	err := w.consumer.Settle(ctx, w.settlement[:])
	w.failed = err != nil
	return err
}

// finish applies the outcome of the worker's message, if it has one. That waits
// for Next, so that the message counts as running until the bus has reported it.
func (w *worker[R]) finish() {
	m := w.message
	if m == nil {
		return
	}
	w.mu.Lock()
	w.message = nil
	w.running--
	if w.running == 0 {
		w.noneRunning.Notify()
	}
	gone := w.apply(m, w.settlement[0].Action)
	w.mu.Unlock()

	w.settlement[0], w.delivery = Settlement[R]{}, driver.Delivery{} // an idle worker keeps no event alive
	if gone && w.options.Finished != nil {
		w.options.Finished(m)
	}
}

// apply reports whether the message has left the queue for good. It needs w.mu.
func (w *worker[R]) apply(m *Message[R], action driver.Action) (gone bool) {
	recorded := !w.failed
	switch {
	case recorded && (action == driver.Ack || action == driver.GiveUp):
		m.state = done
		w.dequeue(m)
		return true
	case recorded && action == driver.Drop, m.deleted:
		m.state = forgotten
		w.countIfDropped(m) // or later, when the store reports it as deleted
		w.dequeue(m)
		return true
	}

	m.state = queued
	switch {
	case !recorded:
		// A write that seemed to fail may have gone through.
		m.needsReload, m.RetryAt = true, w.options.Clock.Now().Add(errorPause)
	case action == driver.Retry && m.needsReload:
		w.reloadPartitionOf(m) // now, as the wait may be long and is stored
		return false
	case action == driver.Retry:
		m.Attempts++
	}
	w.schedule(m, w.options.Clock.Now())
	return false
}

// await waits until the worker may start a message, and returns nil if the dispatcher stops first.
func (w *worker[R]) await() *Message[R] {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.stopped {
		now := w.options.Clock.Now()
		if m := w.take(now); m != nil {
			m.state, m.began = running, now
			w.message = m
			w.running++
			w.wakeWorker() // each worker wakes the next, for as long as there is work
			return m
		}
		w.idleWorkers++
		w.wakeFetcher()
		w.work.Wait()
		w.idleWorkers--
	}
	return nil
}

// The methods below need d.mu.

// take returns the oldest message that may start now, or nil.
func (d *Dispatcher[R]) take(now time.Time) *Message[R] {
	defer d.setRetryTimer()
	for d.waiting.Len() > 0 && !d.waiting.items[0].RetryAt.After(now) {
		heap.Push(&d.ready, heap.Pop(&d.waiting))
	}
	if d.paused || d.leased && !now.Before(d.leaseUntil) {
		return nil
	}
	for d.ready.Len() > 0 && d.mayStartAnother() {
		m := d.popReady()
		d.leaveReadAhead(m)
		switch {
		case m.RetryAt.After(now):
			d.schedule(m, now) // it failed before it was fetched
		case m.needsReload:
			d.reloadPartitionOf(m)
		default:
			return m
		}
	}
	return nil
}

func (d *Dispatcher[R]) popReady() *Message[R] {
	i := 0
	if d.chosen != nil {
		i = max(0, slices.Index(d.ready.items, d.chosen))
		d.chosen = nil
	}
	return heap.Remove(&d.ready, i).(*Message[R])
}

func (d *Dispatcher[R]) mayStartAnother() bool {
	return d.options.RetryFreesWorker || d.running+d.waiting.Len() < d.options.Workers
}

// schedule lets the first message of a key run at its RetryAt.
func (d *Dispatcher[R]) schedule(m *Message[R], now time.Time) {
	if m.RetryAt.After(now) {
		heap.Push(&d.waiting, m)
	} else {
		heap.Push(&d.ready, m)
	}
}

func (d *Dispatcher[R]) reloadPartitionOf(m *Message[R]) {
	d.reload(func(partition int) bool { return partition == m.Partition })
}

func (d *Dispatcher[R]) wakeWorker() {
	if d.ready.Len() > 0 {
		d.work.Signal()
	}
}

// setRetryTimer has a worker woken when the soonest retry is due.
func (d *Dispatcher[R]) setRetryTimer() {
	var at time.Time
	if d.waiting.Len() > 0 && !d.stopped {
		at = d.waiting.items[0].RetryAt
	}
	if at.Equal(d.timerAt) {
		return
	}
	if !d.timerAt.IsZero() {
		d.stopTimer()
	}
	d.timerAt = at
	if at.IsZero() {
		return
	}
	d.stopTimer = d.options.Clock.AfterFunc(at.Sub(d.options.Clock.Now()), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if at.Equal(d.timerAt) {
			d.timerAt = time.Time{} // if the wall clock has gone back, the worker sets it again
		}
		d.work.Signal()
	})
}
