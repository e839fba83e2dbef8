package bustest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

const (
	maxFollowOns = 100_000 // queue entries made during one call
	maxAttempts  = 100     // ends a Retry of bus.Forever
)

var (
	errLoop   = errors.New("bustest: the handlers seem to be in an endless loop")
	errNested = errors.New("bustest: a handler cannot call Deliver, Advance or Flush, which would wait for it; publish through a bus.Publisher")
)

// turn is the one attempt that is under way.
type turn struct {
	entry    *entry
	delivery driver.Delivery
	mayRetry bool
	fault    fault
	err      error  // the handler's
	worker   string // the goroutine that runs the handler
	over     chan struct{}
}

// drive starts the bus if need be, and calls fn as the only one to run deliveries.
func (s *store) drive(ctx context.Context, fn func() error) error {
	s.mu.Lock()
	started, nested := s.started, s.running != nil && s.running.worker == goroutine()
	s.mu.Unlock()
	if nested {
		return errNested
	}
	if s.startBus != nil {
		// Even after the store's Start, this waits until the bus has made its workers.
		if err := s.startBus(ctx); err != nil && !started {
			return err
		}
	} else if !started {
		return errors.New("bustest: nothing is delivered before the app has started")
	}
	select {
	case s.driver <- struct{}{}:
		defer func() { <-s.driver }()
		return fn()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// goroutine returns the caller's number, from the "goroutine 7 [running]:" that
// begins its stack. Deliver has no context to recognise a handler by.
func goroutine() string {
	var stack [32]byte
	number, _, _ := strings.Cut(string(stack[:runtime.Stack(stack[:], false)]), " [")
	return number
}

// run is one call's deliveries.
type run struct {
	store    *store
	mayRetry bool
	partial  bool // chaos may leave events queued
	limit    int  // for store.queued
	failures []error
}

func (s *store) newRun() *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &run{store: s, mayRetry: true, limit: s.queued + maxFollowOns}
}

// newTestRun is the run of Deliver and Advance.
func (s *store) newTestRun() *run {
	r := s.newRun()
	r.mayRetry, r.partial = s.chaos != nil, s.chaos != nil
	return r
}

func (s *store) runForTest(ctx context.Context) error {
	r := s.newTestRun()
	return r.result(r.untilIdle(ctx))
}

func (s *store) advance(ctx context.Context, d time.Duration) error {
	r, end := s.newTestRun(), s.clock().Add(d)
	for more := true; more; {
		if err := r.untilIdle(ctx); err != nil {
			return r.result(err)
		}
		s.mu.Lock()
		more = s.stepClock(end)
		s.mu.Unlock()
	}
	return r.result(nil)
}

func (r *run) result(err error) error { return errors.Join(append(r.failures, err)...) }

func (s *store) Flush(ctx context.Context) error {
	return s.drive(ctx, func() error {
		if err := s.newRun().untilIdle(ctx); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, q := range s.queues {
			if q.paused && len(q.entries) > 0 {
				return fmt.Errorf("bustest: nothing would end the wait for %q; resume it first", q.Name)
			}
		}
		return nil
	})
}

func (s *store) Drain(ctx context.Context) error {
	s.mu.Lock()
	s.sealed = true
	left := 0
	for _, q := range s.queues {
		q.paused = false
		left += len(q.entries)
	}
	started, excused := s.started, s.testOver
	s.mu.Unlock()
	switch {
	case left == 0 || !started && excused:
		return nil
	case !started:
		return driver.ErrStopped
	}
	return s.Flush(ctx)
}

func (r *run) untilIdle(ctx context.Context) error {
	s := r.store
	for {
		s.mu.Lock()
		t, err := s.running, ctx.Err()
		inherited := t != nil // from a call that gave up waiting for it
		if !inherited && err == nil {
			t, err = r.beginTurn()
		}
		s.mu.Unlock()
		if t == nil || err != nil {
			return err
		}
		select {
		case <-t.over:
		case <-s.closed:
			return driver.ErrStopped
		case <-ctx.Done():
			return ctx.Err()
		}
		if t.err != nil && !t.mayRetry && !inherited {
			r.failures = append(r.failures, fmt.Errorf("bustest: the handler of %q for %q failed: %w", t.delivery.Client, t.delivery.Event.Topic, t.err))
		}
	}
}

// beginTurn hands the next entry to a worker, or returns nil. It needs store.mu.
func (r *run) beginTurn() (*turn, error) {
	s := r.store
	e, err := s.oldest()
	switch {
	case e == nil || err != nil:
		return nil, err
	case s.ended:
		return nil, driver.ErrStopped
	case s.queued > r.limit:
		for _, q := range s.queues {
			q.Dropped(len(q.entries))
			q.entries = nil
		}
		return nil, fmt.Errorf("%w: one call led to over 100,000 deliveries, with %q for %q up next; give the chain an end", errLoop, e.event.Topic, e.queue.Name)
	}
	t := &turn{mayRetry: r.mayRetry, over: make(chan struct{})}
	if s.chaos != nil {
		if e = s.chaos.choose(s.queues, r.partial); e == nil {
			return nil, nil
		}
		t.fault = s.chaos.faultFor(e)
	}
	t.entry = e
	t.delivery = driver.Delivery{Client: e.queue.Name, Event: e.event, Subscription: e.subscription, Attempt: e.attempt}
	s.running = t
	e.queue.turns <- t
	return t, nil
}

func (s *store) maxAttempts() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running.mayRetry {
		return maxAttempts
	}
	return 1
}

// oldest returns the first entry, over all queues, that can run. It needs s.mu.
func (s *store) oldest() (oldest *entry, err error) {
	for _, q := range s.queues {
		switch {
		case len(q.entries) > 0 && !q.hasWorkers:
			return nil, fmt.Errorf("bustest: module %q cannot handle %q, as a handler of it has no receiver; pass one to Client.Bind", q.Name, q.entries[0].event.Topic)
		case q.ready() && (oldest == nil || q.entries[0].number < oldest.number):
			oldest = q.entries[0]
		}
	}
	return oldest, nil
}

// endTurn needs s.mu.
func (s *store) endTurn() {
	t := s.running
	if e, q := t.entry, t.entry.queue; q.subscriptions[e.subscription.Topic] != e.subscription {
		// It was unsubscribed during the attempt, so it must not come again.
		before := len(q.entries)
		q.remove(e)
		q.Dropped(before - len(q.entries))
	}
	if s.chaos != nil {
		s.chaos.record(t)
	}
	s.running = nil
	close(t.over)
}

// Attempted implements observe.Observer. A store alone never hears why an AtMostOnce handler failed.
func (s *store) Attempted(a observe.Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running.err = a.Failure.Err
}

// Released implements observe.Observer.
func (s *store) Released(*driver.Event) {}
