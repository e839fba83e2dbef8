package perprocess

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/memory"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// errorPause is the wait before a store that has failed is tried again.
const errorPause = 250 * time.Millisecond

// Durable is the store for all other clients.
type Durable interface {
	driver.Store
	driver.Archive
	driver.Tracer
	driver.Prober
	driver.Admitter

	// NewFeed is called once, and does no I/O.
	NewFeed(Sink) Feed
	// ReleaseStaged releases what an attempt has staged, with no acknowledgement. After an error the bus calls Abort.
	ReleaseStaged(context.Context, []*driver.Event) error
}

// Feed passes the events that any process releases on to a Sink, in the order of their release.
type Feed interface {
	// Follow adds topics, of which one may be driver.AllTopics. Their earlier events are never
	// passed on after it has returned, and all later ones are. It has one caller at a time.
	Follow(ctx context.Context, topics []string) error
	// CatchUp returns once the events that were released, or due, before the call have been passed on.
	CatchUp(context.Context) error
}

// Sink takes a feed's events. Its methods do not wait.
type Sink interface {
	Offer(*driver.Event)
	// Miss counts events that cannot be read. If their topic is unknown, it is driver.AllTopics.
	Miss(topic string, n int)
}

// store is a Durable with PerProcess clients.
type store struct {
	Durable
	local *localStore
	feed  Feed

	subscribing notify.Mutex
	following   atomic.Bool // the feed has a topic

	mu     sync.Mutex
	queues map[string]*queue // of the PerProcess clients
}

// localStore is the Sink.
type localStore struct {
	*memory.Store
	offered atomic.Uint64
}

func (l *localStore) Offer(e *driver.Event) {
	l.Store.Offer(e)
	l.offered.Add(1)
}

// Wrap returns the store that a bus gets.
func Wrap(durable Durable) driver.Store {
	local := &localStore{Store: memory.New(memory.Options{Fed: true})}
	return &store{
		Durable: durable, local: local, feed: durable.NewFeed(local),
		subscribing: notify.NewMutex(), queues: map[string]*queue{},
	}
}

func (s *store) Attach(log *slog.Logger, dropped driver.Dropped) error {
	if err := s.Durable.Attach(log, dropped); err != nil {
		return err
	}
	return s.local.Attach(log, dropped)
}

func (s *store) isLocal(client string) bool { return s.localQueue(client) != nil }

func (s *store) localQueue(client string) *queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queues[client]
}

func (s *store) localQueues() []*queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.queues))
}

// Once leaves the refusal to memory, so that it is the same on every store.
func (s *store) Once(ctx context.Context, work *driver.UnitOfWork, deliveries []*driver.Delivery) ([]*driver.Delivery, error) {
	if s.isLocal(deliveries[0].Client) {
		return s.local.Once(ctx, work, deliveries)
	}
	return s.Durable.Once(ctx, work, deliveries)
}

// PrepareCommit hides a PerProcess delivery, as there is no claim on it that the durable store could check.
func (s *store) PrepareCommit(ctx context.Context, work *driver.UnitOfWork) (driver.Finish, error) {
	if !work.InHandler() || !s.isLocal(work.Deliveries[0].Client) {
		return s.Durable.PrepareCommit(ctx, work)
	}
	if len(work.Events) == 0 {
		return nil, nil
	}
	deliveries := work.Deliveries
	work.Deliveries = nil
	defer func() { work.Deliveries = deliveries }()
	return s.Durable.PrepareCommit(ctx, work)
}

// Flush goes round until the feed has brought nothing new, as each side's handlers may publish to the other.
func (s *store) Flush(ctx context.Context) error {
	if !s.following.Load() {
		return s.Durable.Flush(ctx)
	}
	for {
		offered := s.local.offered.Load()
		if err := s.local.Flush(ctx); err != nil {
			return err
		}
		if err := s.Durable.Flush(ctx); err != nil {
			return err
		}
		if err := s.catchUp(ctx); err != nil || s.local.offered.Load() == offered {
			return err
		}
	}
}

// catchUp waits through an outage, as Flush does on a durable store.
func (s *store) catchUp(ctx context.Context) error {
	for {
		err := s.feed.CatchUp(ctx)
		if err == nil || errors.Is(err, driver.ErrStopped) {
			return err
		}
		if !notify.Sleep(ctx, errorPause) {
			return errors.Join(ctx.Err(), err)
		}
	}
}

// BeginStop starts no more attempts. What is queued in memory was for this process alone, and ends with it.
func (s *store) BeginStop() {
	s.Durable.BeginStop()
	for _, q := range s.localQueues() {
		q.Dispatcher().Stop()
	}
}

func (s *store) Drain(ctx context.Context) error {
	if err := s.Durable.Drain(ctx); err != nil {
		return err
	}
	for _, q := range s.localQueues() {
		if err := q.Dispatcher().WaitForAttempts(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *store) Close(ctx context.Context) error {
	over, cancel := context.WithCancel(ctx)
	cancel()
	_ = s.local.Drain(over) // with an ended context it only ends a Flush that waits, and reports what is left
	return s.Durable.Close(ctx)
}
