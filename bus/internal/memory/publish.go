package memory

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Publish implements driver.Store.
func (s *Store) Publish(ctx context.Context, e *driver.Event) error {
	if e.Extra == nil && s.inbox.offer(e) {
		return nil
	}
	return backlog.WaitForCapacity(ctx, func() (<-chan struct{}, error) { return s.TryPublish(e) })
}

// TryPublish is Publish without the wait. With ErrFull it may return a channel that is closed when capacity is freed.
func (s *Store) TryPublish(e *driver.Event) (freed <-chan struct{}, err error) {
	s.lock()
	r := s.routeOf(e)
	defer s.unlockAndWarn(r)
	if s.stopping {
		return nil, driver.ErrStopped
	}
	full, err := s.checkCapacity(r, e, false)
	if full != nil {
		return full.Freed.Next(), err
	}
	if err == nil {
		s.release(r, e)
		s.updateAlarm()
	}
	return nil, err
}

// Stage implements driver.Store.
func (s *Store) Stage(_ context.Context, work *driver.UnitOfWork, e *driver.Event) error {
	s.lock()
	r := s.routeOf(e)
	defer s.unlockAndWarn(r)
	if s.closed {
		return driver.ErrStopped
	}
	if _, err := s.checkCapacity(r, e, work.InHandler()); err != nil {
		return err
	}
	r.reserve(e)
	return nil
}

// Abort implements driver.Store.
func (s *Store) Abort(work *driver.UnitOfWork) {
	s.lock()
	defer s.mu.Unlock()
	for _, e := range work.Events {
		s.routeOf(e).unreserve(e)
	}
	s.removeMarks(work.Marks)
}

// releaseFromHandler releases what a successful attempt has staged.
func (s *Store) releaseFromHandler(events []*driver.Event) error {
	if len(events) == 0 {
		return nil
	}
	s.lock()
	defer s.mu.Unlock()
	if s.closed {
		return driver.ErrStopped
	}
	s.releaseStaged(events)
	return nil
}

// The methods below need s.mu.

// checkCapacity returns ErrFull if the event would pass a limit, with the account of the client whose limit that is.
func (s *Store) checkCapacity(r *route, e *driver.Event, fromHandler bool) (*backlog.Account, error) {
	if s.isRepeat(e) {
		return nil, nil
	}
	if e.Delayed() {
		if err := s.delayed.checkLimit(e); err != nil {
			return nil, err
		}
	}
	if !r.nearLimit || !e.NeedsRoom() {
		return nil, nil
	}
	for _, t := range r.targets {
		if t.queue.account.Refuses(fromHandler) {
			t.queue.scheduler.reclaim()
		}
	}
	return r.backlog.Check(fromHandler)
}

// unlockAndWarn gives up the lock, and then warns of the route's clients that are near their limit.
func (s *Store) unlockAndWarn(r *route) {
	if !r.nearLimit {
		s.mu.Unlock()
		return
	}
	var warnings backlog.Warnings
	for _, t := range r.targets {
		if q := t.queue; q.account.NeedsWarning() {
			q.scheduler.reclaim()
			warnings.Take(&q.account)
			q.updateNearLimit()
		}
	}
	s.mu.Unlock()
	warnings.Log(s.log)
}

func (s *Store) releaseStaged(events []*driver.Event) {
	for _, e := range events {
		r := s.routeOf(e)
		r.unreserve(e)
		s.release(r, e)
	}
	s.updateAlarm()
}

// release queues an event that has passed the capacity check. Its idempotency key is
// recorded only now: a staged event may yet be aborted, and a second try must then succeed.
func (s *Store) release(r *route, e *driver.Event) {
	if e.Extra != nil && e.IdempotencyKey != "" {
		e.Repeat = e.Repeat || s.isRepeat(e)
		if e.Repeat {
			return
		}
		s.keys.add(idempotencyHash(e))
	}
	s.enqueueOrDelay(r, e)
}
