package memory

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// Options are for the fake bus, and for the PerProcess clients of a durable store. The zero value is the real store.
type Options struct {
	Clock driver.Clock
	// Manual gives every client a dispatcher that has its whole queue, from which
	// the caller takes messages itself. Their Seq is one order over all clients.
	// Once marks are kept for ever, as on a durable store.
	Manual bool
	// Fed is for a store that gets its events through Offer, from a durable one. Every
	// client has a dispatcher, as it would there, and a limit on the bytes of its queue.
	Fed bool
}

// Store implements driver.Store.
type Store struct {
	inbox      inbox
	_          [64]byte // keeps the publishers' lock and the workers' in different cache lines
	goroutines sync.WaitGroup
	options    Options
	log        *slog.Logger

	mu             sync.Mutex      // guards the rest
	spare          []*driver.Event // the inbox's next buffer
	queues         map[string]*Queue
	routes         map[string]*route
	subscriberSets map[string]*subscriberSet // by the names of their queues
	all            []target                  // subscriptions to every topic
	lastSeq        int64                     // of the messages given to dispatchers

	pending  int             // events that are queued or with a worker, over all queues
	idle     notify.Notifier // for when pending reaches zero, or the store closes
	stopping bool            // outside events are refused
	closed   bool            // workers get nothing more

	lastCommit *commit // of the latest transaction to begin its commit
	delayed    delayed
	withdrawn  map[*driver.Event]bool // see Withdrawn
	keys       recentHashes           // idempotency keys
	chosenIDs  recentHashes           // Once marks of settled events whose ID the publisher chose
}

// New returns an empty store.
func New(options Options) *Store {
	if options.Clock == nil {
		options.Clock = driver.RealClock{}
	}
	s := &Store{options: options, queues: map[string]*Queue{}, routes: map[string]*route{}, subscriberSets: map[string]*subscriberSet{}}
	s.keys.clock, s.chosenIDs.clock = options.Clock, options.Clock
	s.withdrawn = map[*driver.Event]bool{}
	s.inbox.filled.L = &s.inbox.mu
	return s
}

// Attach implements driver.Store.
func (s *Store) Attach(log *slog.Logger, _ driver.Dropped) error {
	s.log = log
	return nil
}

// Encoder implements driver.Store.
func (s *Store) Encoder(string, reflect.Type) driver.EncodeFunc { return nil }

// Start implements driver.Store.
func (s *Store) Start(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopping && !s.options.Manual {
		s.goroutines.Go(s.routeInbox)
	}
	return nil
}

// Flush implements driver.Store.
func (s *Store) Flush(ctx context.Context) error {
	s.lock()
	defer s.mu.Unlock()
	s.releaseDue()
	for s.pending > 0 {
		if s.closed {
			return driver.ErrStopped
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		s.idle.Wait(ctx, &s.mu, notify.Forever)
		s.emptyInbox()
	}
	return nil
}

// BeginStop implements driver.Store. Delivery goes on, as the queues would be lost.
func (s *Store) BeginStop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopping = true
	s.inbox.change(func() { s.inbox.closed = true })
	s.inbox.filled.Signal()
	s.emptyInbox()
	for _, q := range s.queues {
		q.setPaused(false)
		q.account.Freed.Notify() // a waiting publisher now gets ErrStopped
	}
}

// Drain implements driver.Store.
func (s *Store) Drain(ctx context.Context) error {
	for {
		err := s.Flush(ctx)
		s.mu.Lock()
		// A delayed event may have fallen due since Flush gave up the lock.
		if err != nil || s.pending == 0 {
			s.stopDelivering()
			s.mu.Unlock()
			return err
		}
		s.mu.Unlock()
	}
}

// stopDelivering needs s.mu.
func (s *Store) stopDelivering() {
	s.closed = true
	s.delayed.stopAlarm()
	s.idle.Notify()
	for _, q := range s.queues {
		q.scheduler.stop()
	}
}

// Close implements driver.Store. It reports delayed events, which are lost.
func (s *Store) Close(context.Context) error {
	s.goroutines.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.delayed.reportLoss()
}

// Status implements driver.Admin.
func (s *Store) Status(context.Context) (all []driver.Status, err error) {
	s.lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		all = append(all, q.status())
	}
	slices.SortFunc(all, func(x, y driver.Status) int { return cmp.Compare(x.Client, y.Client) })
	return all, nil
}

// Pause implements driver.Admin.
func (s *Store) Pause(_ context.Context, client string, paused bool) error {
	return s.withQueue(client, func(q *Queue) error {
		if s.stopping && paused {
			return driver.ErrStopped
		}
		q.setPaused(paused)
		return nil
	})
}

// withQueue runs fn on the client's queue, under the lock.
func (s *Store) withQueue(client string, fn func(*Queue) error) error {
	s.lock()
	defer s.mu.Unlock()
	q := s.queues[client]
	if q == nil {
		return driver.ErrNoClient
	}
	return fn(q)
}
