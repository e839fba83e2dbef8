package bus

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

// worker takes one event or one group at a time from its client's queue, and calls the handler.
type worker struct {
	client *Client
	source driver.Worker

	block    atomic.Pointer[block]
	index    int // of the latest attempt in the block
	delivery *driver.Delivery
	began    time.Time // zero unless an observer is watching

	// These say what a panic or runtime.Goexit has interrupted.
	inHandler   bool
	tryingGroup *group

	// mu guards what the running attempt has staged. In memory, a handler that stages
	// nothing and returns nil costs no lock.
	mu      sync.Mutex
	work    driver.UnitOfWork
	others  []*driver.Delivery  // the further ones of a group, which share the attempt
	staging [1]*driver.Delivery // for work, without an allocation
	foreign []foreignEvent
	ranOnce bool
}

// run is the worker's goroutine. A panic or runtime.Goexit in a handler ends
// it. The deferred call then fails the attempt, and starts a new goroutine.
func (w *worker) run() {
	b, timeout := w.client.bus, w.client.options.Timeout
	defer func() {
		switch {
		case w.inHandler:
			w.inHandler = false
			w.fail(panicError(recover()), string(debug.Stack()))
		case w.tryingGroup != nil:
			w.tryingGroup.afterGoexit()
		default:
			b.workers.Add(-1)
			return
		}
		go w.run()
	}()
	for {
		d := w.source.Next(b.running)
		if d == nil {
			return
		}
		if d.Err == nil && d.Subscription.Grouping != nil {
			w.runGroup(d)
			continue
		}
		a := w.begin(b, d)
		w.inHandler = true
		var err error
		if d.Err == nil && timeout == 0 {
			err = d.Subscription.Handle(a, d.Event, d.Attempt)
		} else {
			err = call(a, d, timeout)
		}
		w.inHandler = false
		switch {
		case err != nil:
			w.fail(err, "")
		case d.Claim == nil && w.began.IsZero() && a.block.latest.CompareAndSwap(pack(w.index, open), pack(w.index, succeeded)):
			// There is nothing to release, record or report.
		default:
			w.succeed()
		}
	}
}

func panicError(value any) error {
	switch value := value.(type) {
	case nil:
		return errors.New("the handler called runtime.Goexit")
	case error:
		return fmt.Errorf("panic: %w", value)
	default:
		return fmt.Errorf("panic: %v", value)
	}
}

func (w *worker) begin(b *Bus, d *driver.Delivery) *attempt {
	if w.delivery != d { // spares a write barrier
		w.delivery = d
	}
	current := w.block.Load()
	w.index++
	if current != nil && w.index < len(current.attempts) && !needsNewBlock(d.Event) {
		current.attempts[w.index] = attempt{current, d.Event}
		current.latest.Store(pack(w.index, open))
	} else {
		current, w.index = &block{worker: w}, 0
		current.handledBefore, _ = w.progress()
		current.attempts[0] = attempt{current, d.Event}
		w.block.Store(current)
	}

	if !b.watchdog.armed.Load() {
		b.watchdog.arm(b)
	}
	if b.observers.any() {
		w.began = time.Unix(0, b.unixNano())
	}
	return &current.attempts[w.index]
}

// call makes the attempts that need more than a call of the handler.
func call(ctx context.Context, d *driver.Delivery, timeout time.Duration) error {
	if d.Err != nil {
		return Permanent(d.Err)
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return d.Subscription.Handle(ctx, d.Event, d.Attempt)
}

// succeed acknowledges the attempt's events and releases what it staged. It reports whether that went well.
func (w *worker) succeed() bool {
	w.mu.Lock()
	if err := w.releaseForeign(); err != nil {
		w.mu.Unlock()
		w.fail(err, "")
		return false
	}
	others := w.others
	if err := w.source.Settle(w.client.bus.running, driver.Outcome{Action: driver.Ack, More: len(others), Events: w.work.Events}); err != nil {
		w.end(failed)
		w.mu.Unlock()
		w.logUnrecorded(err)
		return false
	}
	w.end(succeeded)
	w.mu.Unlock()
	if len(others) > 0 {
		w.client.grouped.Add(uint64(len(others)))
	}
	w.reportAll(others, observe.Handled, driver.Failure{})
	return true
}

// reportAll is report for the attempt's delivery, and for the others that share its outcome.
func (w *worker) reportAll(others []*driver.Delivery, outcome observe.Outcome, failure driver.Failure) {
	began := w.began
	w.report(outcome, failure)
	for _, d := range others {
		w.delivery, w.began = d, began
		w.report(outcome, failure)
	}
}

func (w *worker) setOthers(others []*driver.Delivery) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.others = others
}

// discard ends the attempt as failed, and returns the others that were part of it.
func (w *worker) discard() (others []*driver.Delivery) {
	w.mu.Lock()
	defer w.mu.Unlock()
	others = w.others
	w.end(failed)
	return others
}

// releaseForeign needs w.mu.
func (w *worker) releaseForeign() error {
	for _, f := range w.foreign {
		if err := f.bus.release(w.client.bus.running, f.event); err != nil {
			return err
		}
	}
	return nil
}

// end sets the attempt's outcome, and aborts its staged events unless it succeeded. It needs w.mu.
func (w *worker) end(outcome state) {
	w.block.Load().finish(outcome)
	b := w.client.bus
	if outcome == succeeded {
		b.reportStaged(w.work.Events...)
	} else if len(w.work.Events) > 0 {
		b.store.Abort(&w.work)
	}
	// A small slice is kept, so that a follow-on event costs no second allocation.
	events := w.work.Events
	clear(events)
	if cap(events) > 64 {
		events = nil
	}
	w.work, w.others, w.foreign, w.ranOnce = driver.UnitOfWork{Events: events[:0]}, nil, nil, false
}
