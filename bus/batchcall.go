package bus

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/txscope"
)

var (
	errBatchFailed      = errors.New("bus: the batch that this event was in has failed")
	errMiddlewareBlocks = errors.New("a middleware waits for an earlier event to end, or keeps a transaction open around each")
)

// batchCall is the context of one try of a batch.
type batchCall struct {
	context.Context
	attempt *attempt
	handled atomic.Pointer[[]*driver.Delivery] // those that the handler has, while it runs
	reached int                                // how many of the deliveries it has got to
	called  bool                               // the handler has begun
	blocked bool                               // by a middleware; see errMiddlewareBlocks
	mixed   atomic.Bool                        // see txscope.Attempt
}

// tryBatch makes one call of a batch handler.
func (w *worker) tryBatch(a *attempt, deliveries []*driver.Delivery) tryResult {
	call := &batchCall{Context: a, attempt: a}
	if timeout := w.client.options.Timeout; timeout > 0 {
		var cancel context.CancelFunc
		call.Context, cancel = context.WithTimeout(a, timeout)
		defer cancel()
	}
	failure := catch(func() error { return deliveries[0].Subscription.Grouping.HandleBatch(call, deliveries) })
	if call.mixed.Load() {
		failure = driver.Failure{Err: txscope.ErrMixed} // whatever the handler has made of that
	}
	return tryResult{tried: max(call.reached, 1), failure: failure, forAll: call.called, givesWay: call.blocked}
}

// batch gathers the typed events of a batchCall.
//
// A middleware must see its event's true outcome, so its next may not return before the handler has. Each
// event's middleware therefore runs on a goroutine of its own, one after the other, and waits there.
type batch[T any] struct {
	*batchCall
	wrapped bool // the bus has middleware

	seats      []*seat[T] // of the events that have got through it
	middleware sync.WaitGroup
	ended      chan struct{} // closed when err is final
	err        error
}

// seatKey is the key under which an event's context yields its seat.
type seatKey struct{}

// seat is one event's place in a batch, and the context that its middleware gets.
type seat[T any] struct {
	member
	batch *batch[T]

	once    sync.Once
	ctx     context.Context // as the middleware has passed them on
	event   Event[T]
	taken   chan struct{} // closed when those are set
	left    chan struct{} // closed when the middleware has returned
	outcome error         // what it returned
}

func (s *seat[T]) Value(key any) any {
	if key == (seatKey{}) {
		return s
	}
	return s.member.Value(key)
}

// take is the innermost step of an event's middleware.
func (s *seat[T]) take(ctx context.Context, e Event[T]) error {
	if !s.batch.wrapped {
		s.ctx, s.event = ctx, e
		return nil
	}
	s.once.Do(func() { // a middleware may call next again
		s.ctx, s.event = ctx, e
		close(s.taken)
	})
	<-s.batch.ended
	return s.batch.err
}

func (b *batch[T]) run(deliveries []*driver.Delivery, handler func(context.Context, []Event[T]) error) error {
	err := b.callHandler(deliveries, handler)
	// As for one event, middleware may turn the handler's error into another.
	var fromMiddleware error
	for _, s := range b.seats {
		fromMiddleware = cmp.Or(fromMiddleware, s.outcome)
	}
	return cmp.Or(fromMiddleware, err)
}

// callHandler returns once all middleware has, even after a panic.
func (b *batch[T]) callHandler(deliveries []*driver.Delivery, handler func(context.Context, []Event[T]) error) error {
	b.err = errBatchFailed
	defer b.middleware.Wait()
	defer close(b.ended)
	if err := b.seatAll(deliveries); err != nil || len(b.seats) == 0 {
		b.seats = nil // their errors only repeat this one
		return err
	}

	events, handled := make([]Event[T], len(b.seats)), make([]*driver.Delivery, len(b.seats))
	for i, s := range b.seats {
		events[i], handled[i] = s.event, s.delivery
	}
	b.handled.Store(&handled)
	defer b.handled.Store(nil)
	b.called = true
	b.err = handler(b.seats[0].ctx, events)
	return b.err
}

// seatAll takes each event through decoding and middleware, which may leave it out.
// If that is slow, as with a rate limit, the batch ends early, or its first events would wait for all the rest.
func (b *batch[T]) seatAll(deliveries []*driver.Delivery) error {
	now := b.attempt.client().bus.now
	deadline := now().Add(groupPatience)
	for _, d := range deliveries {
		if b.wrapped && b.reached > 0 && !now().Before(deadline) {
			return nil
		}
		b.reached++
		s := &seat[T]{member: member{Context: b.batchCall, attempt: b.attempt, delivery: d, batch: b.batchCall}, batch: b}
		taken, err := b.seat(s)
		if err != nil {
			return err
		}
		if taken {
			b.seats = append(b.seats, s)
		}
	}
	return nil
}

func (b *batch[T]) seat(s *seat[T]) (taken bool, err error) {
	d := s.delivery
	deliver := func() error { return d.Subscription.Handle(s, d.Event, d.Attempt) }
	if !b.wrapped {
		return true, deliver()
	}
	s.taken, s.left = make(chan struct{}), make(chan struct{})
	b.middleware.Go(func() {
		defer close(s.left)
		s.outcome = panicError(nil) // stays after runtime.Goexit
		s.outcome = catch(deliver).Err
	})
	select {
	case <-s.left:
		return false, s.outcome
	case <-time.After(groupPatience):
		b.blocked = true
	case <-s.taken:
		b.blocked = scopeOf(s.ctx).inTransaction()
	}
	if b.blocked {
		return false, errMiddlewareBlocks
	}
	return true, nil
}
