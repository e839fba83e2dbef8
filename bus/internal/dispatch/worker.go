package dispatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Worker implements driver.Worker.
type Worker[R any] struct {
	dispatcher *Dispatcher[R]
	message    *Message[R] // written under Dispatcher.mu
	began      time.Time   // of its attempt, and likewise
	markWith   int         // the attempt's mark, or zero; see crash.go

	delivery   driver.Delivery
	settlement [1]Settlement[R] // the last outcome given to Settle, which Finish applies
	failed     bool             // the store returned an error for it
}

// NewWorker returns a worker, for one goroutine of the bus.
func (d *Dispatcher[R]) NewWorker() *Worker[R] {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := &Worker[R]{dispatcher: d}
	d.workers = append(d.workers, w)
	return w
}

// Next implements driver.Worker.
func (w *Worker[R]) Next(ctx context.Context) *driver.Delivery {
	for {
		w.Finish()
		m := w.await(ctx)
		if m == nil {
			return nil
		}
		if w.mayAttempt(ctx, m) {
			return w.deliver(m)
		}
	}
}

// Take is Next for a message from [Dispatcher.Ready]. It returns nil if that is no longer ready. Call Finish afterwards.
func (w *Worker[R]) Take(m *Message[R]) *driver.Delivery {
	d := w.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	i := slices.Index(d.ready.items, m)
	if i < 0 || d.paused || d.stopped {
		return nil
	}
	d.ready.remove(i)
	w.start(m, d.options.Clock.Now())
	return w.deliver(m)
}

// start needs the dispatcher's lock.
func (w *Worker[R]) start(m *Message[R], now time.Time) {
	d := w.dispatcher
	d.uncount(m)
	d.running++
	m.state = running
	w.message, w.began, w.markWith = m, now, d.markFor(m)
}

func (w *Worker[R]) deliver(m *Message[R]) *driver.Delivery {
	w.delivery = driver.Delivery{
		Client: w.dispatcher.options.Name, Event: m.Event, Subscription: m.Subscription, Attempt: m.Attempts + 1, Err: m.Err, Claim: m,
	}
	return &w.delivery
}

// mayAttempt settles a message that gets no attempt. It records an AtMostOnce
// attempt before that is made, so that not even a crash repeats it.
func (w *Worker[R]) mayAttempt(ctx context.Context, m *Message[R]) bool {
	options := &w.dispatcher.options
	interrupted := options.AtMostOnce && m.Attempts > 0
	if interrupted || options.Obsolete != nil && options.Obsolete(m) {
		_ = w.Settle(ctx, driver.Outcome{Action: driver.Drop}) // after an error the message comes again
		return false
	}
	if options.AtMostOnce {
		return w.Settle(ctx, driver.Outcome{Action: driver.Begin}) == nil
	}
	return w.markWith == 0 || w.mark(ctx, m)
}

// IsOutage is the outage rule. An attempt does not count if the store was down
// at any time during it, refused its work, or is where its error came from.
func (w *Worker[R]) IsOutage(ctx context.Context, cause error) (outage bool) {
	health := w.dispatcher.options.Health
	if health == nil {
		return false
	}
	defer func() { _ = recover() }() // the Unwrap methods of a handler's error may panic
	last := health.LastOutage(ctx)
	return last.After(w.began) || errors.Is(cause, ErrClaimLost) || health.Caused(ctx, cause, last)
}

// Settle implements driver.Worker.
func (w *Worker[R]) Settle(ctx context.Context, outcome driver.Outcome) error {
	d, m := w.dispatcher, w.message
	if outcome.Action == driver.Retry || outcome.Action == driver.Snooze {
		d.mu.Lock() // for RetryNow
		m.RetryAt = d.options.Clock.Now().Add(outcome.Wait)
		d.mu.Unlock()
	}
	// If a suspect's ack were lost, the next crash would count as its own.
	return w.settle(ctx, Settlement[R]{Message: m, Outcome: outcome, Immediate: w.markWith == deadAt})
}

func (w *Worker[R]) settle(ctx context.Context, settlement Settlement[R]) error {
	w.settlement[0] = settlement
	err := w.dispatcher.consumer.Settle(ctx, w.settlement[:])
	w.failed = err != nil
	return err
}

// Finish applies the outcome of the worker's message, if it has one. Next calls it,
// and not Settle, so that the message counts as running until the bus has reported it.
func (w *Worker[R]) Finish() {
	d, m := w.dispatcher, w.message
	if m == nil {
		return
	}
	d.mu.Lock()
	w.message = nil
	d.running--
	if d.running == 0 {
		d.noneRunning.Notify()
	}
	w.recordAttempt(m, w.settlement[0].Action)
	gone := w.apply(m, w.settlement[0].Outcome)
	d.mu.Unlock()

	w.settlement[0], w.delivery = Settlement[R]{}, driver.Delivery{} // an idle worker keeps no event alive
	if gone && d.options.Finished != nil {
		d.options.Finished(m)
	}
}

// recordAttempt tells the breaker and the rules for crashes how the attempt has ended. It needs d.mu.
func (w *Worker[R]) recordAttempt(m *Message[R], action driver.Action) {
	d := w.dispatcher
	if w.failed || action == driver.Unmark {
		action = driver.Postpone
	}
	d.breaker.record(m.OrderKey, m.Seq, m.Attempts+1, action)
	if d.options.Isolation == nil {
		return
	}
	now := d.options.Clock.Now()
	d.options.Isolation.leave(w.markWith == deadAt, now)
	if w.markWith != 0 && action != driver.Postpone {
		d.endMarked(m, now.Sub(w.began))
	}
}

// apply reports whether the message has left the queue for good. It needs d.mu.
func (w *Worker[R]) apply(m *Message[R], outcome driver.Outcome) (gone bool) {
	d, action := w.dispatcher, outcome.Action
	recorded := !w.failed
	switch {
	case m.state == done, recorded && (action == driver.Ack || action == driver.GiveUp):
		m.state = done
		d.dequeue(m)
		return true
	case recorded && action == driver.Drop, m.deleted:
		m.state = forgotten
		d.countIfDropped(m) // or later, when the store reports it as deleted
		d.dequeue(m)
		return true
	}

	m.state = queued
	switch {
	case !recorded:
		m.needsReload = true // a write that seemed to fail may have gone through
		d.postpone(m, errorPause)
	case action == driver.Retry, action == driver.Snooze:
		m.Attempts += action.Attempts()
		d.reschedule(m)
	default:
		d.postpone(m, outcome.Wait)
	}
	return false
}

// await waits until the worker may start a message, and returns nil if the dispatcher stops first.
func (w *Worker[R]) await(ctx context.Context) *Message[R] {
	d := w.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	for !d.stopped {
		if d.options.ReadAhead.OnDemand && d.wantsFetch() {
			_ = d.fetch(ctx) // after an error it just tries again
			continue
		}
		now := d.options.Clock.Now()
		m := d.take(now)
		d.setTimer(d.nextChange(now))
		if m != nil {
			w.start(m, now)
			d.wakeWorker() // each worker wakes the next, for as long as there is work
			d.wakeFetcher()
			return m
		}
		if d.options.ReadAhead.OnDemand && d.wantsFetch() {
			continue // take has ended a postponement
		}
		d.work.Wait()
	}
	return nil
}
