package natsstore

import (
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// queue implements driver.Queue and dispatch.Consumer: it is this process's part in one client.
type queue struct {
	driver.Client
	store       *store
	dispatcher  *dispatch.Dispatcher[origin]
	runsFetcher sync.Once

	syncNow, syncSoon notify.Signal
	backUpNow         notify.Signal // the database's copy of the record is older than known

	syncing       notify.Mutex // held for a whole sync; it guards the next five
	lastSeen      map[string]lastSeen
	syncedAt      time.Time
	mustHeartbeat bool
	skipping      skippingWrite // the latest
	storedReceipt string        // this process's, in the record

	mu           sync.Mutex // guards the rest, and the claims; never held across I/O
	id           string     // of the record; empty until the first subscription
	declared     driver.Subscriptions
	claims       []*claim  // by partition; nil unless this process owns it
	readers      int64     // ever started, which numbers them
	workingSince time.Time // zero before the workers start and after they are told to stop
	left         bool
	heartbeatAt  time.Time  // when the latest stored heartbeat was sent
	newest       checkpoint // the latest message that has been read
	replays      int        // the record's, when newest was read
	known        *record    // as last stored; replaced, and never changed
}

func (s *store) Queue(client driver.Client) (driver.Queue, error) {
	q := &queue{
		Client: client, store: s, declared: driver.Subscriptions{}, claims: make([]*claim, s.layout.partitions),
		syncNow: notify.NewSignal(), syncSoon: notify.NewSignal(), backUpNow: notify.NewSignal(), syncing: notify.NewMutex(),
	}
	// A partition's progress is one cursor, so its events run in order, and other partitions go on during a retry.
	q.dispatcher = dispatch.New(q, dispatch.Options[origin]{
		Client: client, Partitions: s.layout.partitions, Health: s, RetryFreesWorker: true, Obsolete: q.obsolete,
		ReadAhead: dispatch.ReadAhead{Messages: bufferMessages, Bytes: bufferBytes, PerPartition: true},
	})
	s.Track(q.dispatcher)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[client.Name] = q
	return q, nil
}

func (q *queue) Worker() driver.Worker {
	q.setWorking(time.Now())
	q.runsFetcher.Do(func() { q.store.Go(q.dispatcher.Run) })
	return q.dispatcher.NewWorker()
}

func (q *queue) setWorking(since time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.workingSince = since
	q.syncNow.Send()
}

func (q *queue) recordID() string {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.id
}
