// Package memory is the store that keeps events as Go values, for the life of
// the process.
//
// An event goes from the inbox (inbox.go) onto its audience's page (audience.go),
// into each subscriber's queue as part of a span (backlog.go), and from there to
// a worker (worker.go). One lock guards all queues, which gives every client the
// same order. Workers take it once for a batch, and never hold it while a handler runs.
package memory

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Store implements driver.Store.
type Store struct {
	inbox  inbox
	_      [64]byte // keeps the publishers' lock and the workers' in different cache lines
	sorter sync.WaitGroup

	mu        sync.Mutex      // guards the rest
	spare     []*driver.Event // the inbox's next buffer
	queues    map[string]*queue
	routes    map[string]*route
	audiences map[string]*audience // by the names of their queues
	all       []target             // subscriptions to every topic

	pending int    // the sum of all queues' sizes
	idle    signal // fires when pending reaches zero, or the store closes
	sealed  bool   // outside events are refused
	closed  bool   // workers get nothing more

	lastCommit chan struct{} // closed when the latest transaction to begin its commit is through
	delayed    delayed
	keys       window // idempotency keys
	chosenIDs  window // Once marks of settled events whose ID the publisher chose
}

// New returns an empty store.
func New() *Store {
	s := &Store{queues: map[string]*queue{}, routes: map[string]*route{}, audiences: map[string]*audience{}}
	s.inbox.filled.L = &s.inbox.mu
	return s
}

// Attach implements driver.Store.
func (s *Store) Attach(*slog.Logger, driver.Dropped) (driver.Traits, error) {
	return driver.Traits{NextIsDone: true}, nil
}

// Start implements driver.Store.
func (s *Store) Start(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.sealed {
		s.sorter.Go(s.sort)
	}
	return nil
}

// Flush implements driver.Store.
func (s *Store) Flush(ctx context.Context) error {
	s.lock()
	defer s.mu.Unlock()
	return s.awaitIdle(ctx)
}

// Drain implements driver.Store.
func (s *Store) Drain(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seal()
	for _, q := range s.queues {
		q.setPaused(false) // a pause now would lose the queue
		q.room.fire()
	}
	defer s.close()
	return s.awaitIdle(ctx)
}

// Close implements driver.Store. It reports delayed events, which are lost.
func (s *Store) Close(context.Context) error {
	defer s.sorter.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.close()
	if n := len(s.delayed.events); n > 0 {
		return fmt.Errorf("bus: %d delayed events were not yet due and are lost, the next on %q; a durable store would keep them",
			n, s.delayed.events[0].Topic)
	}
	return nil
}

func (s *Store) seal() {
	s.sealed = true
	s.inbox.change(func() { s.inbox.shut = true })
	s.inbox.filled.Signal()
	s.emptyInbox()
}

func (s *Store) close() {
	s.seal()
	s.closed = true
	s.delayed.stop()
	s.idle.fire()
	for _, q := range s.queues {
		q.recall()
		q.room.fire()
		q.wakeAll()
	}
}

func (s *Store) awaitIdle(ctx context.Context) error {
	s.releaseDue()
	for s.pending > 0 {
		if s.closed {
			return driver.ErrStopped
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		s.await(ctx, &s.idle, nil)
	}
	return nil
}

// await gives up the lock until the signal fires, the context ends or the time is up.
func (s *Store) await(ctx context.Context, g *signal, timeUp <-chan time.Time) (inTime bool) {
	fired := g.next()
	s.mu.Unlock()
	defer s.lock()
	select {
	case <-fired:
		return true
	case <-ctx.Done():
	case <-timeUp:
	}
	return false
}

// signal is a condition variable that can be used in a select. It needs Store.mu.
type signal struct{ waiting chan struct{} }

func (g *signal) next() <-chan struct{} {
	if g.waiting == nil {
		g.waiting = make(chan struct{})
	}
	return g.waiting
}

func (g *signal) fire() {
	if g.waiting != nil {
		close(g.waiting)
		g.waiting = nil
	}
}

// Status implements driver.Admin.
func (s *Store) Status(context.Context) ([]driver.Status, error) {
	s.lock()
	defer s.mu.Unlock()
	var all []driver.Status
	for q := range maps.Values(s.queues) {
		all = append(all, q.status())
	}
	slices.SortFunc(all, func(x, y driver.Status) int { return cmp.Compare(x.Client, y.Client) })
	return all, nil
}

// Pause implements driver.Admin.
func (s *Store) Pause(_ context.Context, client string, paused bool) error {
	return s.withQueue(client, func(q *queue) error {
		if s.sealed && paused {
			return driver.ErrStopped
		}
		q.setPaused(paused)
		return nil
	})
}

// withQueue runs fn on the client's queue, under the lock.
func (s *Store) withQueue(client string, fn func(*queue) error) error {
	s.lock()
	defer s.mu.Unlock()
	q := s.queues[client]
	if q == nil {
		return driver.ErrNoClient
	}
	return fn(q)
}
