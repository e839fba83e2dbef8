package bustest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// store implements driver.Store. It starts no goroutine: the caller of Deliver or
// Flush hands each delivery to one of the bus's workers, and waits for it.
type store struct {
	startBus func(context.Context) error // nil if fx starts the bus
	chaos    *chaos                      // nil outside Chaos
	driver   chan struct{}               // full while some call runs deliveries
	closed   chan struct{}

	committing sync.Mutex // makes the order of release that of commit

	mu        sync.Mutex // guards the rest, the queues and chaos
	now       time.Time
	queues    []*queue
	queued    int // entries ever made, which numbers them
	running   *turn
	held      map[string]int  // by topic: admitted and not yet queued
	delayed   []*driver.Event // by due time
	keys      map[idempotencyKey]time.Time
	published map[string][][]byte
	failures  map[string][]error
	wanted    map[string]bool // topics that have had a subscriber

	started, sealed, ended, testOver bool
}

type idempotencyKey struct{ topic, key string }

// twiceKey marks the context of a publish whose event is to be queued twice.
type twiceKey struct{}

func newStore() *store {
	return &store{
		driver: make(chan struct{}, 1), closed: make(chan struct{}), now: time.Now().Round(0),
		held: map[string]int{}, keys: map[idempotencyKey]time.Time{},
		published: map[string][][]byte{}, failures: map[string][]error{}, wanted: map[string]bool{},
	}
}

func (s *store) Attach(*slog.Logger, driver.Dropped) (driver.Traits, error) {
	return driver.Traits{Encodes: true, StandsIn: true, Now: s.clock}, nil
}

func (s *store) clock() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.now
}

func (s *store) Start(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = true
	return nil
}

func (s *store) Publish(ctx context.Context, e *driver.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sealed {
		return driver.ErrStopped
	}
	if err := s.admit(e, false); err != nil {
		return err
	}
	if s.release(e) && ctx.Value(twiceKey{}) != nil {
		s.send(e)
	}
	return nil
}

func (s *store) Stage(_ context.Context, work *driver.UnitOfWork, e *driver.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return driver.ErrStopped
	}
	if err := s.admit(e, work.Delivery != nil); err != nil {
		return err
	}
	s.held[e.Topic]++
	return nil
}

func (s *store) Once(_ context.Context, work *driver.UnitOfWork) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	marks, id := s.queue(work.Delivery.Client).once, work.Delivery.Event.ID
	first := !marks[id]
	marks[id] = true
	return first, nil
}

func (s *store) Commit(ctx context.Context, work *driver.UnitOfWork) error {
	s.committing.Lock()
	defer s.committing.Unlock()
	if err := work.Tx.Commit(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releaseHeld(work.Events)
	return nil
}

func (s *store) Abort(work *driver.UnitOfWork) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range work.Events {
		s.held[e.Topic]--
	}
	if work.Once {
		delete(s.queue(work.Delivery.Client).once, work.Delivery.Event.ID)
	}
}

func (s *store) Close(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sealed, s.ended = true, true
	close(s.closed)
	if len(s.delayed) > 0 && !s.testOver {
		return fmt.Errorf("bustest: %d delayed events were not yet due and are lost, the next on %q; call Fake.Advance before Stop",
			len(s.delayed), s.delayed[0].Topic)
	}
	return nil
}

// endTest excuses what the test leaves undelivered, and reports whether the bus has stopped.
func (s *store) endTest() (stopped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.testOver = true
	return s.ended
}

func (s *store) failNext(topic string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures[topic] = append(s.failures[topic], err)
}

func (s *store) publishedOn(topic string) [][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.published[topic])
}

func (s *store) everSubscribed(topic string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wanted[topic]
}

// The methods below need s.mu.

func (s *store) admit(e *driver.Event, fromHandler bool) error {
	if planned := s.failures[e.Topic]; len(planned) > 0 && e.Source != testClient {
		s.failures[e.Topic] = planned[1:]
		return fmt.Errorf("bustest: publishing to %q was made to fail: %w", e.Topic, planned[0])
	}
	if s.isRepeat(e) {
		return nil
	}
	for _, q := range s.queues {
		if q.AtMostOnce || q.subscription(e.Topic) == nil {
			continue
		}
		if over := q.load() - q.MaxBacklog; over >= 0 && (!fromHandler || over >= q.MaxBacklog) {
			return driver.Full(q.Name, q.MaxBacklog, len(q.dead))
		}
	}
	return nil
}

func (s *store) isRepeat(e *driver.Event) bool {
	return e.IdempotencyKey != "" && s.now.Before(s.keys[idempotencyKey{e.Topic, e.IdempotencyKey}])
}

func (s *store) releaseHeld(events []*driver.Event) {
	for _, e := range events {
		s.held[e.Topic]--
		s.release(e)
	}
}

// release sends an admitted event on its way, unless it is a repeat.
func (s *store) release(e *driver.Event) bool {
	if e.Repeat = s.isRepeat(e); e.Repeat {
		return false
	}
	if e.IdempotencyKey != "" {
		s.keys[idempotencyKey{e.Topic, e.IdempotencyKey}] = s.now.Add(driver.IdempotencyWindow)
	}
	if e.Source != testClient {
		s.published[e.Topic] = append(s.published[e.Topic], e.Data)
	}
	if s.chaos != nil {
		s.chaos.released(e)
	}
	s.send(e)
	return true
}

func (s *store) send(e *driver.Event) {
	if e.Due.After(s.now) {
		// The search never finds a match, so events due together keep their order.
		at, _ := slices.BinarySearchFunc(s.delayed, e.Due, func(other *driver.Event, due time.Time) int {
			if other.Due.After(due) {
				return 1
			}
			return -1
		})
		s.delayed = slices.Insert(s.delayed, at, e)
		s.held[e.Topic]++
		return
	}
	for _, q := range s.queues {
		switch subscription := q.subscription(e.Topic); {
		case subscription == nil:
		case q.AtMostOnce && len(q.entries) >= q.MaxBacklog:
			q.Dropped(1)
		default:
			q.push(e, subscription, !e.Due.IsZero())
		}
	}
}

// stepClock moves the clock towards the end, as far as the next delayed events,
// which it queues. It reports whether there were any.
func (s *store) stepClock(end time.Time) bool {
	if len(s.delayed) == 0 || s.delayed[0].Due.After(end) {
		s.now = end
		return false
	}
	s.now = s.delayed[0].Due
	for len(s.delayed) > 0 && !s.delayed[0].Due.After(s.now) {
		e := s.delayed[0]
		s.delayed = s.delayed[1:]
		s.held[e.Topic]--
		s.send(e)
	}
	return true
}
