package sqlstore

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/durable"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// store implements perprocess.Durable.
type store struct {
	*durable.Base
	retention    time.Duration
	prunableUpTo int64 // see notePrunable
	feed         *feed

	publishes, settlements       *writer
	releaseNow, renewNow, ackNow notify.Signal
	heartbeatMu                  notify.Mutex  // lets one caller at a time read the clients or change the lease
	reading                      chan struct{} // has an entry for each queue that is being read
	background                   sync.Once
	wantsTags                    atomic.Bool // see PrepareLookups

	// The background goroutines run their SQL under this context, and not under Life, so
	// that Close can let a statement finish. Close calls interrupt when it is short of time.
	statements context.Context
	interrupt  context.CancelFunc

	// mu guards the rest, and all queues and clients. It is never held across
	// I/O, so a caller that has the pool's only connection may take it.
	mu          sync.Mutex
	started     bool
	queues      map[string]*queue    // this process's clients
	queuesByID  map[int64]*queue     // those that have subscribed
	clients     map[int64]*client    // the stored clients, as last read
	subscribers map[string][]*client // those, by the topics of their subscriptions
	unreleased  map[string]int       // by topic, how many events this process has put in the outbox since it last began a release
	topics      backlog.Topics
	traffic     traffic
	lease       lease
	acks        []ack     // in the order of handling, all under the current lease
	ackBy       time.Time // when they are stored at the latest
}

func newStore(db *sqldb.DB, retention time.Duration) *store {
	s := &store{
		Base: durable.New(db), retention: retention,
		releaseNow: notify.NewSignal(), renewNow: notify.NewSignal(), ackNow: notify.NewSignal(), heartbeatMu: notify.NewMutex(),
		queues: map[string]*queue{}, queuesByID: map[int64]*queue{},
		clients: map[int64]*client{}, subscribers: map[string][]*client{}, unreleased: map[string]int{},
		reading: make(chan struct{}, maxReaders),
	}
	s.topics.Subscribers = s.accountsOf
	s.statements, s.interrupt = context.WithCancel(sqldb.Background())
	s.publishes = newWriter(s)
	s.settlements = s.publishes // SQLite has one writer, so all writes share its commits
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
	s.Go(s.keepTagging)
	s.repeat("looking for processes of the first release", watchLeasesEvery, s.watchUnrecorded)
	s.repeat("counting the backlogs", countEvery, s.recount)
	s.repeat("pruning", min(max(s.retention, minPruneEvery), maxPruneEvery), s.prune)
	if s.DB.Has("RaiseOutboxFloor") {
		s.Go(s.keepRaisingFloors)
		s.repeat("checking the floors", checkFloorsEvery, s.checkFloors)
	}
	// A process that only publishes has no lease to check, so it needs this to detect a failover.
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

// repeat runs a job periodically until the store closes. A slow job runs less often: see slowJobFactor.
func (s *store) repeat(doing string, every time.Duration, job func(context.Context) error) {
	s.Go(func(life context.Context) {
		for wait := firstJobAfter; notify.Sleep(life, wait); {
			began := time.Now()
			s.warn(doing, job(s.statements))
			wait = max(every, slowJobFactor*min(time.Since(began), every))
		}
	})
}

// step runs one step of a background goroutine, and logs its failure.
func (s *store) step(doing string, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(s.statements, stepTimeout)
	defer cancel()
	err := fn(ctx)
	s.warn(doing, err)
	return err
}

// warn logs the failure of work that no caller waits for.
func (s *store) warn(doing string, err error) {
	err = s.trackError(err)
	if !errors.Is(err, dispatch.ErrClaimLost) { // join logs a lost lease
		s.Warn("database failed; the store keeps trying", err, "doing", doing)
	}
}

// trackError returns the error of one of the store's own statements. If that shows a
// lost lease, it starts a heartbeat. If it shows an outage, it records the time.
func (s *store) trackError(err error) error {
	if errors.Is(err, dispatch.ErrClaimLost) {
		s.renewNow.Send()
	}
	if isOutage(err) {
		s.RecordOutage()
		s.RecordFailure(err)
	}
	return err
}

func isOutage(err error) bool { return err != nil && (sqldb.IsOutage(err) || sqldb.IsDisconnect(err)) }
