package bustest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

const (
	maxFollowOns = 100_000 // messages queued during one call
	maxAttempts  = 100     // ends a Retry of bus.Forever
)

var (
	errLoop   = errors.New("bustest: the handlers seem to be in an endless loop")
	errNested = errors.New("bustest: a handler cannot call Deliver, Advance or Flush, which would wait for it; publish through a bus.Publisher")
)

// turn is the one attempt that is under way.
type turn struct {
	queue      *queue
	delivery   driver.Delivery
	others     int // events that have joined it in a group
	mayRetry   bool
	fault      fault
	repeats    bool   // the fault has made it come again
	rolledBack bool   // chaos has failed the commit of its group
	err        error  // the handler's
	errTopic   string // of the event that failed
	snoozed    bool   // that was a RetryAfter
	worker     string // the goroutine that runs the handler
	over       chan struct{}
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
	return s.driving.Do(ctx, fn)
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
	partial  bool  // chaos may leave events queued
	lastSeq  int64 // a later message means an endless loop
	failures []error
}

func (s *store) newRun() *run {
	return &run{store: s, mayRetry: true, lastSeq: s.LastSeq() + maxFollowOns}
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

// advance moves the clock to the end, and delivers at each timer on the way.
func (r *run) advance(ctx context.Context, end time.Time) error {
	for more := true; more; {
		if err := r.untilIdle(ctx); err != nil {
			return r.result(err)
		}
		more = r.store.clock.step(end)
	}
	return r.result(nil)
}

func (r *run) result(err error) error { return errors.Join(append(r.failures, err)...) }

func (s *store) Flush(ctx context.Context) error {
	return s.drive(ctx, func() error {
		if err := s.newRun().untilIdle(ctx); err != nil {
			return err
		}
		for _, q := range s.status() {
			if q.Paused && q.Backlog > 0 {
				return fmt.Errorf("bustest: nothing would end the wait for %q; resume it first", q.Client)
			}
		}
		return nil
	})
}

// lastRetry returns when the last event that waits after a RetryAfter is due, or the zero time.
func (s *store) lastRetry() (last time.Time) {
	for _, q := range s.status() {
		waiting, _ := s.Waiting(context.Background(), q.Client, 0, q.Waiting) // fails only for an unknown client
		for _, w := range waiting {
			if w.RetryAt.After(last) {
				last = w.RetryAt
			}
		}
	}
	return last
}

// backlog returns the number of queued events, over all clients.
func (s *store) backlog() (n int) {
	for _, q := range s.status() {
		n += q.Backlog
	}
	return n
}

// finish runs all that is queued, and moves the clock on for as long as events wait after a RetryAfter.
func (f *Fake) finish(ctx context.Context) error {
	s := f.store
	least := math.MaxInt // of the backlog so far
	for inVain := 0; inVain < maxAttempts; inVain++ {
		if err := f.bus.Flush(ctx); err != nil {
			return err
		}
		last := s.lastRetry()
		if last.IsZero() {
			return nil
		}
		if left := s.backlog(); left < least {
			least, inVain = left, 0
		}
		if err := s.drive(ctx, func() error { return s.newRun().advance(ctx, last) }); err != nil {
			return err
		}
	}
	return fmt.Errorf("bustest: a handler has returned RetryAfter %d times in a row, so its queue does not empty; let it succeed in the end", maxAttempts)
}

func (s *store) Drain(ctx context.Context) (err error) {
	s.mu.Lock()
	started, testOver := s.started, s.testOver
	s.mu.Unlock()
	left := s.backlog() > 0
	switch {
	case left && started:
		err = s.Flush(ctx)
		if err == nil && !testOver && !s.lastRetry().IsZero() {
			err = errors.New("events still wait for the time of their RetryAfter; in a test, call Fake.Advance before Stop")
		}
	case left && !testOver:
		err = driver.ErrStopped
	}
	// Nothing more will be delivered, so memory must stop without waiting for what is left.
	over, cancel := context.WithCancel(ctx)
	cancel()
	_ = s.Store.Drain(over)
	close(s.drained)
	return err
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
		case <-s.drained:
			return driver.ErrStopped
		case <-ctx.Done():
			return ctx.Err()
		}
		if t.err != nil && !t.snoozed && !t.mayRetry && !inherited {
			r.failures = append(r.failures, fmt.Errorf("bustest: the handler of %q for %q failed: %w", t.delivery.Client, t.errTopic, t.err))
		}
	}
}

// beginTurn hands the next message to a worker, or returns nil. It needs store.mu.
func (r *run) beginTurn() (*turn, error) {
	s := r.store
	for {
		q, m, err := s.oldest()
		switch {
		case m == nil || err != nil:
			return nil, err
		case s.isDrained():
			return nil, driver.ErrStopped
		case s.LastSeq() > r.lastSeq:
			s.DropAll()
			return nil, fmt.Errorf("%w: one call led to over 100,000 deliveries, with %q for %q up next; give the chain an end", errLoop, m.Event.Topic, q.client.Name)
		}
		t := &turn{mayRetry: r.mayRetry, over: make(chan struct{})}
		if s.chaos != nil {
			q, m = s.chaos.choose(s.queues, r.partial)
			if m == nil {
				return nil, nil
			}
			t.fault = s.chaos.faultFor(q, m)
		}
		delivery := q.source.Take(m)
		if delivery == nil {
			continue // another goroutine has just paused or unsubscribed the client
		}
		t.queue, t.delivery = q, *delivery
		s.running = t
		q.turns <- t
		return t, nil
	}
}

// maxAttempts is the hook that limits retries.
func (s *store) maxAttempts() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running.mayRetry {
		return maxAttempts
	}
	return 1
}

// oldest returns the first message, over all queues, that can run. It needs s.mu.
func (s *store) oldest() (from *queue, oldest *message, err error) {
	for _, q := range s.queues {
		for _, m := range q.Dispatcher().Ready(1) {
			if !q.hasWorkers {
				return nil, nil, fmt.Errorf("bustest: module %q cannot handle %q, as a handler of it has no receiver; pass one to Client.Bind", q.client.Name, m.Event.Topic)
			}
			if oldest == nil || m.Seq < oldest.Seq {
				from, oldest = q, m
			}
		}
	}
	return from, oldest, nil
}

func (s *store) isDrained() bool {
	select {
	case <-s.drained:
		return true
	default:
		return false
	}
}

func (s *store) endTurn(t *turn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t.queue.source.Finish()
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
	s.running.err, s.running.errTopic = a.Failure.Err, a.Event.Topic
}
