package natsstore

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// queue is this process's part in one client. It implements driver.Queue and dispatch.Consumer.
type queue struct {
	driver.Client
	store      *store
	dispatcher *dispatch.Dispatcher[messageRef]
	slots      *semaphore.Weighted // see budget.go

	// cached is the record as this process last stored it, and blank before the first
	// subscription. It is never changed, and apply replaces it under mu.
	cached    atomic.Pointer[record]
	lastWrite atomic.Pointer[recordWrite]

	startFetching, startSyncing sync.Once
	syncNow, syncSoon           notify.Signal
	backUpNow                   notify.Signal // the database's copy of the record is older than cached

	verifying  notify.Mutex // guards verifiedAt; see verifyAfter
	verifiedAt time.Time

	syncing       notify.Mutex // locked for a whole sync; it guards the next five
	lastSeen      map[string]lastSeen
	syncedAt      time.Time
	mustHeartbeat bool
	lastSkip      skipWrite
	storedReceipt string // this process's latest receipt that is known to be in the record

	mu           sync.Mutex // guards the rest, and the claims; never locked across I/O
	declared     driver.Subscriptions
	claims       []*claim   // by partition; nil unless this process owns it
	readers      int64      // how many were ever started, which numbers them
	workingSince time.Time  // zero before the workers start and after they are told to stop
	closed       bool       // this process is no longer a member
	heartbeatAt  time.Time  // when the latest stored heartbeat was sent
	newest       checkpoint // the latest message read since the last rewind
	noted        checkpoint // see history.Noted
	pending      map[*message]*pendingOutcome
}

func (s *store) Queue(client driver.Client) (driver.Queue, error) {
	q := &queue{
		Client: client, store: s, declared: driver.Subscriptions{}, claims: make([]*claim, s.layout.partitions),
		syncNow: notify.NewSignal(), syncSoon: notify.NewSignal(), backUpNow: notify.NewSignal(), syncing: notify.NewMutex(),
		verifying: notify.NewMutex(), slots: semaphore.NewWeighted(int64(client.Workers)), pending: map[*message]*pendingOutcome{},
	}
	q.cached.Store(&record{})
	q.dispatcher = dispatch.New(q, dispatch.Options[messageRef]{
		Client: client, Partitions: s.layout.partitions, Health: s, Isolation: &s.Isolation, Obsolete: q.obsolete, Finished: q.finished,
		ReadAhead: dispatch.ReadAhead{Messages: math.MaxInt, Bytes: math.MaxInt}, // the readers keep to the budget
	})
	s.Track(q.dispatcher)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[client.Name] = q
	return q, nil
}

func (q *queue) Worker() driver.Worker {
	q.setWorking(time.Now())
	q.startFetching.Do(func() { q.store.Go(q.dispatcher.Run) })
	return q.dispatcher.NewWorker()
}

func (q *queue) setWorking(since time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.workingSince = since
	q.syncNow.Send()
}

// recordID is empty before the first subscription.
func (q *queue) recordID() string { return q.cached.Load().id }

// handles reports whether this process takes the subscription's events. It needs q.mu.
func (q *queue) handles(s subscription) bool { return !s.explicit() || q.declared.For(s.Topic) != nil }
