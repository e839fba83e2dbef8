package natsstore

import (
	"errors"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// queue is this process's part in one client.
type queue struct {
	driver.Client
	store *store

	ready         signal // a lane may have an event for a worker
	urgent, dirty signal // the record needs a sync now, or soon
	outdated      signal // the database's note of the record is older than known

	syncing       chan struct{} // a lock, held for a whole sync; it guards the next five
	watched       map[string]sighting
	syncedAt      time.Time
	mustBeat      bool
	skipping      skippingWrite // the latest
	storedReceipt string        // this process's, in the record

	mu           sync.Mutex                      // guards the rest, and the lanes; never held across I/O
	id           string                          // of the record; empty until the first subscription
	declared     map[string]*driver.Subscription // by present and former topic names
	lanes        []*lane                         // by partition; nil unless this process owns it
	busy         []*claim                        // by partition; outlasts a lane that is lost during an attempt
	running      int
	paused       bool
	workingSince time.Time // zero before the workers start and after they are told to stop
	left         bool
	beatAt       time.Time // when the latest stored beat was sent
	newest       landmark  // the latest message that the lanes have read
	replays      int       // the record's, when newest was read
	known        *record   // as last stored; replaced, and never changed
}

func newQueue(s *store, client driver.Client) *queue {
	return &queue{
		Client: client, store: s,
		ready: newSignal(), urgent: newSignal(), dirty: newSignal(), outdated: newSignal(), syncing: make(chan struct{}, 1),
		declared: map[string]*driver.Subscription{},
		lanes:    make([]*lane, s.layout.partitions), busy: make([]*claim, s.layout.partitions),
	}
}

// Worker implements driver.Queue.
func (q *queue) Worker() driver.Worker {
	q.setWorking(time.Now())
	return driver.Scheduled{OwnScheduler: &worker{queue: q}}
}

func (q *queue) setWorking(since time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.workingSince = since
	q.urgent.fire()
}

func (q *queue) recordID() string {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.id
}

// handlerFor needs q.mu.
func (q *queue) handlerFor(topic string) *driver.Subscription {
	if s := q.declared[topic]; s != nil {
		return s
	}
	return q.declared[driver.AllTopics]
}

var errClaimLost = errors.New("natsstore: this process no longer has a sure claim on the event, so its work is refused; the event will come again")
