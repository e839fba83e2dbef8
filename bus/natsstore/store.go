package natsstore

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus/internal/durable"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// store implements driver.Store and driver.Archive.
type store struct {
	*durable.Base
	server    server
	layout    layout
	options   Options
	backup    backup
	process   string // names this store among a client's members
	outbox    *outbox
	capacity  *capacity
	postponed postponed
	pruneNow  notify.Signal // JetStream has refused a message for lack of space
	messages  atomic.Uint64 // numbers the message IDs

	mu      sync.Mutex // guards the rest; no other lock is taken under it
	queues  map[string]*queue
	changes *nats.Subscription // see notifyMembers
	remade  []string           // streams that were gone and are made anew, until that is logged
}

func (s *store) Start(ctx context.Context) error {
	if err := s.checkLimits(ctx); err != nil {
		return err
	}
	changes, err := s.server.conn.Subscribe(s.layout.subject("changed", "*"), func(m *nats.Msg) {
		if q := s.queueOf(nameIn(m.Subject)); q != nil {
			q.syncNow.Send()
		}
	})
	if err != nil {
		return fmt.Errorf("natsstore: %w", err)
	}
	s.mu.Lock()
	s.changes = changes
	s.mu.Unlock()
	s.outbox.wake()
	s.Go(s.keepPruning)
	// The clients' cursors are in JetStream, and do not go back with the database.
	s.Go(func(ctx context.Context) {
		s.WatchDatabase(ctx, func(err error) { s.warn("the database cannot be checked", err) }, slog.LevelError,
			"if it lost commits, handlers' work is gone while their events count as handled, "+
				"so call Replay for each client from a time before the loss, and Once will skip what has survived")
	})
	return nil
}

// BeginStop also lets other processes take each partition as soon as its attempt here has ended.
func (s *store) BeginStop() {
	s.Base.BeginStop()
	for _, q := range s.allQueues() {
		q.setWorking(time.Time{})
	}
}

// Close loses nothing if it fails: events stay in the outbox, and claims run out.
func (s *store) Close(ctx context.Context) error {
	if s.outbox.relaying() && s.server.conn.IsConnected() {
		settling, cancel := context.WithTimeout(ctx, requestTimeout)
		s.warn("events stay in the outbox until the next start", s.outbox.settle(settling))
		cancel()
	}
	s.EndGoroutines()
	s.mu.Lock()
	changes := s.changes
	s.mu.Unlock()
	if changes != nil {
		_ = changes.Unsubscribe() // fails only if the connection is closed
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	for _, q := range s.allQueues() {
		if err := q.leave(ctx); err != nil {
			s.Log.Warn("latest progress not stored; some events may come again", "client", q.Name, "error", err)
		}
	}
	// With the latest cursors, a record that is lost from now on repeats nothing.
	for _, q := range s.allQueues() {
		if err := q.backUp(ctx); err != nil {
			s.Log.Warn("natsstore: a client's record is not noted in the database", "client", q.Name, "error", err)
		}
	}
	return nil
}

// warn logs an error that no caller waits for.
func (s *store) warn(what string, err error) {
	if err != nil {
		s.pruneIfItHelps(err)
		s.Warn("natsstore: "+what, err)
	}
}

func (s *store) allQueues() []*queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.queues))
}

func (s *store) queueNamed(name string) *queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queues[name]
}

// queueOf returns the queue that has subscribed to a record, or nil.
func (s *store) queueOf(id string) *queue {
	for _, q := range s.allQueues() {
		if q.recordID() == id {
			return q
		}
	}
	return nil
}

// current returns the record with this process's progress in it.
func (s *store) current(ctx context.Context, id string) (*record, error) {
	r, _, err := s.read(ctx, id)
	if q := s.queueOf(id); q != nil && err == nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.saveProgress(r)
	}
	return r, err
}
