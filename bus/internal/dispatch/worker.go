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

	// Written under Dispatcher.mu.
	messages []*Message[R] // the one from Next, and then the rest of its group
	began    time.Time     // of its attempt
	markWith int           // the attempt's mark, or zero; see crash.go
	search   *search[R]    // nil except during Extend
	checked  int           // how many of the messages Options.Obsolete has seen
	soundAt  int           // Dispatcher.invalidations when none of the messages was gone or in need of a reload

	delivery driver.Delivery
	settled  int             // how many of the messages Settle has reached
	outcomes []Settlement[R] // for Finish to apply, in the order of the messages
	recorded int             // how many of those the store has recorded; it returned an error for the rest
	gone     []*Message[R]   // for Options.Finished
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
	w.messages, w.began, w.markWith = append(w.messages, m), now, d.markFor(m)
	if m.isBatched() && m.Subscription.Grouping.Wait > 0 && w.mayLead() {
		d.leader = w
	}
}

func (w *Worker[R]) deliver(m *Message[R]) *driver.Delivery {
	w.delivery = w.dispatcher.deliveryOf(m)
	return &w.delivery
}

func (d *Dispatcher[R]) deliveryOf(m *Message[R]) driver.Delivery {
	return driver.Delivery{Client: d.options.Name, Event: m.Event, Subscription: m.Subscription, Attempt: m.Attempts + 1, Err: m.Err, Claim: m}
}

// mayAttempt settles a message that gets no attempt. It records an AtMostOnce
// attempt before that is made, so that not even a crash repeats it.
func (w *Worker[R]) mayAttempt(ctx context.Context, m *Message[R]) bool {
	options := &w.dispatcher.options
	interrupted := options.AtMostOnce && m.Attempts > 0
	if interrupted || !m.begun && options.Obsolete != nil && options.Obsolete(m) {
		_ = w.Settle(ctx, driver.Outcome{Action: driver.Drop}) // after an error the message comes again
		return false
	}
	var err error
	switch {
	case options.AtMostOnce:
		err = w.begin(ctx, w.messages)
	case w.markWith != 0:
		err = w.mark(ctx, m)
	}
	if err != nil {
		w.setUnrecorded(w.messages)
	}
	return err == nil
}

// begin records that the messages' only attempts are about to start.
func (w *Worker[R]) begin(ctx context.Context, messages []*Message[R]) error {
	var settlements []Settlement[R]
	for _, m := range messages {
		if !m.begun {
			settlements = append(settlements, Settlement[R]{Message: m, Outcome: driver.Outcome{Action: driver.Begin}})
		}
		m.begun = true // after an error it is fetched again
	}
	if len(settlements) == 0 {
		return nil
	}
	d := w.dispatcher
	err := d.consumer.Settle(ctx, settlements)
	if err != nil || !messages[0].isBatched() { // only a batch can give a begun message back
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, each := range settlements {
		each.owedAttempt = each.deleted
	}
	return nil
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
		for _, other := range d.searching {
			other.fill(now) // or this worker would begin a second batch
		}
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
