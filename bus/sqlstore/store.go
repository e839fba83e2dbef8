package sqlstore

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/durable"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// store implements driver.Store and driver.Archive.
type store struct {
	*durable.Base
	retention time.Duration

	publishes, settlements       *writer
	releaseNow, renewNow, ackNow notify.Signal
	coordinating                 notify.Mutex
	background                   sync.Once

	// Close lets the goroutines finish their steps. Only when it is short of time does it end this context of their statements.
	statements context.Context
	interrupt  context.CancelFunc

	// mu guards the rest, and all queues and clients. It is never held across
	// I/O, so a caller that has the pool's only connection may take it.
	mu      sync.Mutex
	started bool
	queues  map[string]*queue // this process's clients
	clients map[int64]*client // the stored clients, as last read
	topics  backlog.Topics
	lease   lease
	acks    []ack     // in the order of handling, all under the present lease
	ackBy   time.Time // when they are stored at the latest
}

func newStore(db *sqldb.DB, retention time.Duration) *store {
	s := &store{
		Base: durable.New(db), retention: retention,
		releaseNow: notify.NewSignal(), renewNow: notify.NewSignal(), ackNow: notify.NewSignal(), coordinating: notify.NewMutex(),
		queues: map[string]*queue{}, clients: map[int64]*client{},
	}
	s.topics.Subscribers = s.accountsOf
	s.statements, s.interrupt = context.WithCancel(context.Background())
	s.publishes = newWriter(s)
	s.settlements = s.publishes // with one writer, all share a commit
	if !db.OneWriter {
		s.settlements = newWriter(s)
	}
	return s
}

func (s *store) Start(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = true
	s.background.Do(s.runBackground)
	return nil
}

func (s *store) runBackground() {
	s.Go(s.keepRenewing)
	s.Go(s.keepReleasing)
	s.Go(s.keepAcknowledging)
	s.repeat("counting the backlogs", countEvery, s.recount)
	s.repeat("pruning", min(max(s.retention, minPruneEvery), maxPruneEvery), s.prune)
	// This notices a failover also in a process that only publishes, and so has no lease.
	s.Go(func(context.Context) {
		s.WatchDatabase(s.statements, func(err error) { s.warn("checking the database", err) },
			slog.LevelWarn, "events whose commit it no longer has are gone with their transactions")
	})
}

// Close reports no error: whatever it leaves undone costs only a repeated
// delivery, or a wait for the lease.
func (s *store) Close(ctx context.Context) error {
	limit := maxCloseTime
	if deadline, ok := ctx.Deadline(); ok || ctx.Err() != nil {
		limit = min(max(time.Until(deadline), minCloseTime), maxCloseTime)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	timer := time.AfterFunc(limit/2, s.interrupt)
	s.EndGoroutines()
	timer.Stop()
	s.interrupt()

	s.mu.Lock()
	for _, c := range s.clients {
		c.account.Freed.Notify() // a waiting publisher now gets ErrStopped
	}
	s.mu.Unlock()
	if err := errors.Join(s.storeAcks(ctx), s.endLease(ctx)); err != nil {
		s.Log.Warn("store closed without the database; the latest events may come again", "error", err)
	}
	return nil
}

func (s *store) closed() bool { return s.Life.Err() != nil }

// repeat runs a job now and then. If the job is slow it runs less often, so that it takes a twentieth of the time.
func (s *store) repeat(doing string, every time.Duration, job func(context.Context) error) {
	s.Go(func(life context.Context) {
		for wait := min(every, minPruneEvery); notify.Sleep(life, wait); {
			began := time.Now()
			s.warn(doing, job(s.statements))
			wait = max(every, min(20*time.Since(began), 20*every))
		}
	})
}

// step runs one step of a background goroutine, and logs its failure.
func (s *store) step(doing string, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(s.statements, stepLimit)
	defer cancel()
	err := fn(ctx)
	s.warn(doing, err)
	return err
}

// warn logs the failure of work that no caller waits for.
func (s *store) warn(doing string, err error) {
	if !errors.Is(s.noteError(err), dispatch.ErrClaimLost) { // join logs that
		s.Warn("database failed; the store keeps trying", err, "doing", doing)
	}
}

// noteError passes on the error of one of the store's own statements, after acting on what it shows.
func (s *store) noteError(err error) error {
	if errors.Is(err, dispatch.ErrClaimLost) {
		s.renewNow.Send()
	}
	if isOutage(err) {
		s.NoteOutage()
	}
	return err
}

func isOutage(err error) bool { return err != nil && (sqldb.IsOutage(err) || sqldb.IsDisconnect(err)) }
