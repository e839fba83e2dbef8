package sqlstore

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const (
	// stepLimit ends a write or a background step whose connection has gone silent.
	stepLimit = 30 * time.Second
	// closeLimit is what Close may take to tidy up. Without it, the lease just runs out.
	closeLimit, lateCloseLimit = 5 * time.Second, time.Second
	// afterFailure is the pause before the database is tried again.
	afterFailure = 250 * time.Millisecond
	warnEvery    = 10 * time.Second
)

// store implements driver.Store and driver.Archive.
type store struct {
	db        *sqldb.DB
	retention time.Duration

	// Attach sets these.
	log     *slog.Logger
	dropped driver.Dropped

	publishes, settlements *writer
	releaseNow, claimNow   bell
	coordinating           chan struct{} // full while coordinate runs

	// Close first closes closing, which ends the goroutines between their steps,
	// and only when short of time ends life, which interrupts their statements.
	goroutines sync.WaitGroup
	closing    chan struct{}
	life       context.Context
	endLife    context.CancelFunc

	// mu guards the rest, and all queues, clients and workers. It is never held
	// across I/O, so a caller that has the pool's only connection may take it.
	mu              sync.Mutex
	running, closed bool
	started         bool
	queues          map[string]*queue // this process's clients
	clients         map[int64]*client // the stored clients, as last read
	held            map[string]int    // by topic: events admitted and not yet stored
	room            signal            // fires when a backlog may have fallen
	lease           lease
	lastOutage      time.Time
	lastWarning     time.Time
}

func newStore(db *sqldb.DB, retention time.Duration) *store {
	s := &store{
		db: db, retention: retention,
		releaseNow: newBell(), claimNow: newBell(), coordinating: make(chan struct{}, 1), closing: make(chan struct{}),
		queues: map[string]*queue{}, clients: map[int64]*client{}, held: map[string]int{},
	}
	s.life, s.endLife = context.WithCancel(context.Background())
	s.publishes = newWriter(s)
	s.settlements = s.publishes // with one writer, all share a commit
	if !db.OneWriter {
		s.settlements = newWriter(s)
	}
	return s
}

func (s *store) Attach(log *slog.Logger, dropped driver.Dropped) (driver.Traits, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.log != nil {
		return driver.Traits{}, errors.New("sqlstore: this store already serves a bus; call sqlstore.Open again for each bus")
	}
	s.log, s.dropped = log, dropped
	s.db.Attach(log)
	return driver.Traits{Durable: true, Encodes: true}, nil
}

func (s *store) Start(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = true
	s.runBackground()
	return nil
}

func (s *store) Drain(context.Context) error { return nil }

// runBackground starts the store's goroutines, the first time. It needs s.mu.
func (s *store) runBackground() {
	if s.running || s.closed {
		return
	}
	s.running = true
	s.goroutines.Go(s.keepClaims)
	s.goroutines.Go(s.keepReleasing)
	s.goroutines.Go(func() { s.repeat("checking the database", recountEvery, s.watchDatabase) })
	s.goroutines.Go(func() { s.repeat("counting the backlogs", recountEvery, s.recount) })
	s.goroutines.Go(func() { s.repeat("pruning", min(time.Minute, max(s.retention, recountEvery)), s.prune) })
}

// Close reports no error: whatever it leaves undone costs only a repeated
// delivery, or a wait for the lease.
func (s *store) Close(ctx context.Context) error {
	s.mu.Lock()
	s.closed = true
	s.room.fire()
	for _, q := range s.queues {
		q.wakeWorkers()
	}
	s.mu.Unlock()
	close(s.closing)

	limit := closeLimit
	if deadline, ok := ctx.Deadline(); ok || ctx.Err() != nil {
		limit = min(limit, max(time.Until(deadline), lateCloseLimit))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	interrupt := time.AfterFunc(limit/2, s.endLife)
	s.goroutines.Wait()
	interrupt.Stop()
	s.endLife()

	if err := errors.Join(s.storeAcks(ctx), s.endLease(ctx)); err != nil {
		s.log.Warn("store closed without the database; the latest events may come again", "error", err)
	}
	return nil
}

// repeat runs a chore now and then, and less often if it is slow.
func (s *store) repeat(doing string, every time.Duration, chore func(context.Context) error) {
	for wait := recountEvery; s.sleep(wait, nil); {
		began := time.Now()
		s.warn(doing, chore(s.life))
		wait = max(every, min(20*time.Since(began), 20*every))
	}
}

// step runs one step of a background goroutine, and reports whether it succeeded.
func (s *store) step(doing string, fn func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(s.life, stepLimit)
	defer cancel()
	err := fn(ctx)
	s.warn(doing, err)
	return err == nil
}

// warn logs a background failure, at a bounded rate.
func (s *store) warn(doing string, err error) {
	if s.noteOutage(err) == nil || errors.Is(err, errClaimLost) { // join logs that
		return
	}
	s.mu.Lock()
	due := !s.closed && time.Since(s.lastWarning) >= warnEvery
	if due {
		s.lastWarning = time.Now()
	}
	s.mu.Unlock()
	if due {
		s.log.Warn("database failed; the store keeps trying", "doing", doing, "error", err)
	}
}

// noteOutage passes on the error of one of the store's own statements.
func (s *store) noteOutage(err error) error {
	if errors.Is(err, errClaimLost) {
		s.claimNow.ring()
	}
	if isOutage(err) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lastOutage = time.Now()
	}
	return err
}

func isOutage(err error) bool { return err != nil && (sqldb.IsOutage(err) || sqldb.IsDisconnect(err)) }

// sleep waits for the time or the bell, and reports false if the store is closing.
func (s *store) sleep(d time.Duration, b bell) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-b:
	case <-s.closing:
	}
	return !s.isClosing()
}

func (s *store) isClosing() bool {
	select {
	case <-s.closing:
		return true
	default:
		return false
	}
}
