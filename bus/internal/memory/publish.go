package memory

import (
	"context"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Publish implements driver.Store.
func (s *Store) Publish(ctx context.Context, e *driver.Event) error {
	if e.Extra == nil && s.inbox.offer(e) {
		return nil
	}
	s.lock()
	r := s.routeOf(e)
	defer s.unlockAndWarn(r)
	var timeUp <-chan time.Time
	for inTime := true; ; {
		if s.sealed {
			return driver.ErrStopped
		}
		full, err := s.admit(r, e, false)
		switch {
		case err == nil:
			s.release(r, e)
			return nil
		case full == nil:
			return err
		case ctx.Err() != nil:
			return fmt.Errorf("%w (%w)", err, ctx.Err())
		case !inTime:
			return err
		case timeUp == nil:
			timeUp = time.After(driver.FullWait)
		}
		inTime = s.await(ctx, &full.room, timeUp)
	}
}

// Stage implements driver.Store.
func (s *Store) Stage(_ context.Context, work *driver.UnitOfWork, e *driver.Event) error {
	s.lock()
	r := s.routeOf(e)
	defer s.unlockAndWarn(r)
	if s.closed {
		return driver.ErrStopped
	}
	if _, err := s.admit(r, e, work.Delivery != nil); err != nil {
		return err
	}
	r.hold(1)
	return nil
}

// Commit implements driver.Store.
//
// Once the database has committed, a transaction that was waiting for this
// one's locks can commit too, and might release its events first. So each takes
// its place in a line before it commits, and releases in that order.
func (s *Store) Commit(ctx context.Context, work *driver.UnitOfWork) error {
	if len(work.Events) == 0 {
		return work.Tx.Commit(ctx)
	}
	s.lock()
	if s.closed {
		s.mu.Unlock()
		return driver.ErrStopped
	}
	ahead, through := s.lastCommit, make(chan struct{})
	s.lastCommit = through
	s.mu.Unlock()
	defer close(through)

	err := work.Tx.Commit(ctx)
	if ahead != nil {
		<-ahead
	}
	if err == nil {
		s.lock()
		defer s.mu.Unlock()
		s.releaseHeld(work.Events)
	}
	return err
}

// Abort implements driver.Store.
func (s *Store) Abort(work *driver.UnitOfWork) {
	s.lock()
	defer s.mu.Unlock()
	for _, e := range work.Events {
		s.routeOf(e).hold(-1)
	}
	if work.Once {
		delete(s.queues[work.Delivery.Client].once, work.Delivery.Event.ID)
	}
}

// admit checks that there is room for the event. If waiting could help, it
// returns the queue to wait for.
func (s *Store) admit(r *route, e *driver.Event, fromHandler bool) (*queue, error) {
	if s.isRepeat(e) {
		return nil, nil
	}
	if e.Extra != nil && !e.Due.IsZero() && len(s.delayed.events) >= maxDelayed {
		return nil, fmt.Errorf("%w: memory holds %d delayed events at most; use a durable store", driver.ErrFull, maxDelayed)
	}
	for _, t := range r.targets {
		q := t.queue
		if q.AtMostOnce || !q.full(fromHandler) {
			continue
		}
		return q, driver.Full(q.Name, q.MaxBacklog, q.dead.size)
	}
	return nil, nil
}

// unlockAndWarn gives up the lock, and then reports the route's crowded clients.
func (s *Store) unlockAndWarn(r *route) {
	var warnings []func()
	for _, t := range r.targets {
		q := t.queue
		if q.load() < q.crowdedAt || q.warned {
			continue
		}
		if q.recall(); q.load() >= q.crowdedAt {
			load := q.load()
			q.warned = true
			q.retighten()
			warnings = append(warnings, func() { q.Crowded(load) })
		}
	}
	s.mu.Unlock()
	for _, warn := range warnings {
		warn()
	}
}

func (s *Store) releaseHeld(events []*driver.Event) {
	for _, e := range events {
		r := s.routeOf(e)
		r.hold(-1)
		s.release(r, e)
	}
}

// release sends an admitted event on its way. Idempotency keys are claimed only
// here: an event that was merely held may yet be aborted, and must not keep its repeat out.
func (s *Store) release(r *route, e *driver.Event) {
	if e.Extra == nil {
		s.enqueue(e)
		return
	}
	if e.IdempotencyKey != "" {
		if e.Repeat = e.Repeat || s.isRepeat(e); e.Repeat {
			return
		}
		s.keys.add(idempotencyMark(e))
	}
	if e.Due.IsZero() {
		s.enqueue(e)
	} else {
		s.delay(r, e)
	}
}
