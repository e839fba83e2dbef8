package bustest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/memory"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/payloadjson"
)

// store is the memory store with a clock of its own, and with deliveries that
// the test starts: the caller of Deliver or Flush hands each to one of the
// bus's workers, and waits for it.
type store struct {
	*memory.Store
	clock    *clock
	encoder  *payloadjson.Encoder
	startBus func(context.Context) error // nil if fx starts the bus
	chaos    *chaos                      // nil outside Chaos
	driving  notify.Mutex                // held by the call that runs deliveries
	drained  chan struct{}               // closed when delivery has ended for good

	mu        sync.Mutex // guards the rest, the queues and chaos
	queues    []*queue
	running   *turn
	published []*driver.Event
	failures  map[string][]error
	wanted    map[string]bool // topics that have had a subscriber

	started, closed, testOver bool
}

// twiceKey marks the context of a publish whose event is to be queued twice.
type twiceKey struct{}

func newStore() *store {
	c := &clock{now: time.Now().Round(0)}
	return &store{
		Store: memory.New(memory.Options{Clock: c, Manual: true}), clock: c, driving: notify.NewMutex(), drained: make(chan struct{}),
		failures: map[string][]error{}, wanted: map[string]bool{},
	}
}

func (s *store) Attach(log *slog.Logger, dropped driver.Dropped) error {
	s.encoder = payloadjson.NewEncoder(log)
	return s.Store.Attach(log, dropped)
}

func (s *store) Encoder(topic string, payload reflect.Type) driver.EncodeFunc {
	return s.encoder.For(topic, payload)
}

func (s *store) Start(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = true
	return nil
}

func (s *store) Publish(ctx context.Context, e *driver.Event) error {
	if err := s.plannedFailure(e); err != nil {
		return err
	}
	_, err := s.TryPublish(e)
	if err == nil && !e.Repeat && ctx.Value(twiceKey{}) != nil {
		s.Duplicate(e)
	}
	return err
}

func (s *store) Stage(ctx context.Context, work *driver.UnitOfWork, e *driver.Event) error {
	if err := s.plannedFailure(e); err != nil {
		return err
	}
	return s.Store.Stage(ctx, work, e)
}

func (s *store) PrepareCommit(ctx context.Context, work *driver.UnitOfWork) (driver.Finish, error) {
	s.mu.Lock()
	fails := work.Handles && s.chaos != nil && s.chaos.failsCommit(s.running)
	s.mu.Unlock()
	if fails {
		return nil, errChaos
	}
	if work.Joined && len(work.Events) > 0 {
		// A durable store writes the events now. If the work has committed by itself, they are lost, and the test must show that.
		if err := checkNotEnded(ctx, work.Tx); err != nil {
			return nil, fmt.Errorf("a durable store could not write the events in this transaction, so commit after within: %w", err)
		}
	}
	return s.Store.PrepareCommit(ctx, work)
}

// checkNotEnded returns an error if the transaction has been committed or rolled back. The
// database may be a mock, so it runs a statement only if it must, and ignores a refusal of that.
func checkNotEnded(ctx context.Context, tx driver.Tx) error {
	wrapper, _ := tx.(driver.SQLTx)
	if _, plain := wrapper.Tx.(*sql.Tx); plain && !wrapper.Ended() {
		return nil
	}
	if _, err := tx.Exec(ctx, "SELECT 1"); errors.Is(err, sql.ErrTxDone) {
		return err
	}
	return nil
}

func (s *store) Close(ctx context.Context) error {
	err := s.Store.Close(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if err != nil && !s.testOver {
		return fmt.Errorf("%w; in a test, call Fake.Advance before Stop", err)
	}
	return nil
}

// endTest lets the test leave events undelivered, and reports whether the bus has stopped.
func (s *store) endTest() (stopped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.testOver = true
	return s.closed
}

func (s *store) failNext(topic string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures[topic] = append(s.failures[topic], err)
}

func (s *store) plannedFailure(e *driver.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	planned := s.failures[e.Topic]
	if len(planned) == 0 || e.Source == testClient || e.Cancels() {
		return nil
	}
	s.failures[e.Topic] = planned[1:]
	return fmt.Errorf("bustest: publishing to %q was made to fail: %w", e.Topic, planned[0])
}

// Released implements observe.Observer.
func (s *store) Released(e *driver.Event, _ int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.Source != testClient {
		s.published = append(s.published, e)
	}
	if s.chaos != nil {
		s.chaos.released(e)
	}
}

func (s *store) publishedOn(topics []string) []*driver.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.published), func(e *driver.Event) bool { return !slices.Contains(topics, e.Topic) || s.Withdrawn(e) })
}

func (s *store) everSubscribed(topic string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wanted[topic]
}

// status cannot fail in memory.
func (s *store) status() []driver.Status {
	all, _ := s.Status(context.Background())
	return all
}
