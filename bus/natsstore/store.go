package natsstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/plugbus/plugbus/bus/internal/durable"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// store implements perprocess.Durable.
type store struct {
	*durable.Base
	server    server
	layout    layout
	options   Options
	backup    backup
	process   string // names this store among a client's members
	outbox    *outbox
	directory *directory
	capacity  *capacity
	budget    *budget
	indexes   *indexes
	starting  *semaphore.Weighted // see maxStarting
	setup     deferredSetup
	pruneNow  notify.Signal // JetStream has refused a message for lack of space
	messages  atomic.Uint64 // numbers the message IDs

	recreatedByOpen []string // see logRecreated

	mu         sync.Mutex        // guards the rest; no other lock is taken under it
	queues     map[string]*queue // by the client's name
	subscribed map[string]*queue // those that have a record, by its ID
}

func (s *store) Start(ctx context.Context) error {
	if err := s.checkLimits(ctx); err != nil {
		return err
	}
	s.outbox.wake()
	s.Go(s.keepPruning)
	// The clients' cursors are in JetStream, so a database that loses commits does not take them back.
	s.Go(func(ctx context.Context) {
		s.WatchDatabase(ctx, func(err error) { s.warn("the database cannot be checked", err) }, slog.LevelError,
			"if it lost commits, handlers' work is gone while their events count as handled, "+
				"so call Replay for each client from a time before the loss, and Once will skip what has survived")
	})
	return nil
}

// followChanges listens to notifyMembers until the store closes. It begins at Open, as clients may subscribe and publish before Start.
func (s *store) followChanges() error {
	changes, err := s.server.conn.Subscribe(s.layout.subject("changed", "*"), func(m *nats.Msg) {
		id := nameIn(m.Subject)
		s.directory.markChanged(id)
		s.requestSync(id)
	})
	if err != nil {
		return fmt.Errorf("natsstore: %w", err)
	}
	context.AfterFunc(s.Life, func() {
		_ = changes.Unsubscribe() // fails only if the connection is closed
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

// Close loses nothing if it fails: events stay in the outbox, and the leases expire.
func (s *store) Close(ctx context.Context) error {
	if s.server.conn.IsConnected() {
		s.warn("events stay in the outbox until the next start", s.outbox.flushBriefly(ctx))
	}
	s.EndGoroutines()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	_ = forEach(context.WithoutCancel(ctx), s.allQueues(), func(_ context.Context, q *queue) error {
		if err := q.leave(ctx); err != nil {
			s.Log.Warn("latest progress not stored; some events may come again", "client", q.Name, "error", err)
		}
		return nil // every queue must leave, even after a failure or the timeout
	})
	// Back up the final cursors, so that restoring a lost record repeats no event.
	for _, q := range s.allQueues() {
		if err := q.backUp(ctx); err != nil {
			s.Log.Warn("natsstore: a client's record is not noted in the database", "client", q.Name, "error", err)
		}
	}
	return nil
}

// warn logs an error that no caller waits for. errRewound is no failure: the job's next round has the new cursors.
func (s *store) warn(what string, err error) {
	if err != nil && !errors.Is(err, errRewound) {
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
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subscribed[id]
}

func (s *store) addSubscribed(q *queue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribed[q.recordID()] = q
}

// requestSync has this process read the record soon, if it has subscribed to it.
func (s *store) requestSync(id string) {
	if q := s.queueOf(id); q != nil {
		q.syncNow.Send()
	}
}
