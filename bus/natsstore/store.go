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

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// reportEvery bounds how often one kind of trouble is logged.
const reportEvery = 10 * time.Second

// store implements driver.Store and driver.Archive.
type store struct {
	server    server
	layout    layout
	db        *sqldb.DB
	options   Options
	notes     notes
	process   string // names this store among a client's members
	outbox    *outbox
	room      *room
	postponed postponed
	pruneNow  signal                    // JetStream has refused a message for lack of room
	messages  atomic.Uint64             // numbers the message IDs
	dbDownAt  atomic.Pointer[time.Time] // when a failed attempt last found the database down

	// Attach sets these.
	log     *slog.Logger
	dropped driver.Dropped
	life    context.Context
	end     context.CancelFunc

	goroutines sync.WaitGroup

	mu       sync.Mutex // guards the rest; no other lock is taken under it
	queues   map[string]*queue
	reported map[string]time.Time
	hints    *nats.Subscription
	remade   []string // streams that were gone and are made anew, until that is logged
}

func (s *store) Attach(log *slog.Logger, dropped driver.Dropped) (driver.Traits, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.log != nil {
		return driver.Traits{}, errors.New("natsstore: the store already serves a bus; call Open again for another")
	}
	s.log, s.dropped, s.reported = log, dropped, map[string]time.Time{}
	s.db.Attach(log)
	s.life, s.end = context.WithCancel(context.Background())
	return driver.Traits{Durable: true, Encodes: true}, nil
}

func (s *store) Queue(client driver.Client) driver.Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[client.Name] = newQueue(s, client)
	return s.queues[client.Name]
}

func (s *store) Start(ctx context.Context) error {
	if err := s.checkLimits(ctx); err != nil {
		return err
	}
	hints, err := s.server.conn.Subscribe(s.layout.subject("changed", "*"), func(m *nats.Msg) {
		if q := s.queueOf(nameIn(m.Subject)); q != nil {
			q.urgent.fire()
		}
	})
	if err != nil {
		return fmt.Errorf("natsstore: %w", err)
	}
	s.mu.Lock()
	s.hints = hints
	s.mu.Unlock()
	s.outbox.wake()
	s.spawn(s.keepPruning)
	s.spawn(s.watchDatabase)
	return nil
}

// Drain waits for nothing. It lets other processes take each partition as soon
// as its attempt here has ended.
func (s *store) Drain(context.Context) error {
	for _, q := range s.allQueues() {
		q.setWorking(time.Time{})
	}
	return nil
}

// Close loses nothing if it fails: events stay in the outbox, and claims run out.
func (s *store) Close(ctx context.Context) error {
	if s.outbox.relaying() && s.server.conn.IsConnected() {
		settling, cancel := context.WithTimeout(ctx, requestTimeout)
		s.report("events stay in the outbox until the next start", s.outbox.settle(settling))
		cancel()
	}
	s.mu.Lock()
	s.end()
	hints := s.hints
	s.mu.Unlock()
	if hints != nil {
		_ = hints.Unsubscribe() // fails only if the connection is closed
	}
	s.goroutines.Wait()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	for _, q := range s.allQueues() {
		if err := q.leave(ctx); err != nil {
			s.log.Warn("latest progress not stored; some events may come again", "client", q.Name, "error", err)
		}
	}
	// With the latest cursors, a record that is lost from now on repeats nothing.
	for _, q := range s.allQueues() {
		if err := q.note(ctx); err != nil {
			s.log.Warn("natsstore: a client's record is not noted in the database", "client", q.Name, "error", err)
		}
	}
	return nil
}

// spawn runs a job that Close ends and waits for.
func (s *store) spawn(job func(context.Context)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() == nil {
		s.goroutines.Go(func() { job(s.life) })
	}
}

// report logs an error that no caller waits for.
func (s *store) report(what string, err error) {
	if err == nil || s.life.Err() != nil {
		return
	}
	s.pruneIfItHelps(err)
	s.mu.Lock()
	due := time.Since(s.reported[what]) > reportEvery
	if due {
		s.reported[what] = time.Now()
	}
	s.mu.Unlock()
	if due {
		s.log.Warn("natsstore: "+what, "error", err)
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
		q.save(r)
	}
	return r, err
}
