package sqlstore

import (
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// A client keeps this much of its queue in memory, whatever its backlog.
const (
	windowItems = 4096 // and one more for each worker
	windowBytes = 8 << 20
	readBatch   = 512
)

// queue implements driver.Queue for a client of this process. store.mu guards it.
type queue struct {
	driver.Client
	store    *store
	id       int64                           // zero until it subscribes
	stored   *client                         // set before it owns a partition
	handlers map[string]*driver.Subscription // by topic, former names too

	subscribedAt map[*driver.Subscription]time.Time // those that the database should have

	owned    partitions
	wanted   partitions            // what to own once the claims are committed
	leaveBy  time.Time             // when idle partitions stop waiting to leave with busy ones
	stranded map[partitions]string // a partition, and a topic for which one of its keys waits

	window   window
	readTo   int64 // the last seq that was read, or passed as another process's
	resets   int
	unread   bool    // the database may have rows after readTo
	acks     []*item // handled, in order
	acking   int     // how many of them are in the commit under way
	ackBy    time.Time
	counted  map[driver.ID]bool // see noteCounted
	readNow  bell
	workers  int
	out      int       // workers that have a delivery
	idle     sync.Cond // wakes workers that have no item
	retrying signal    // wakes workers that have one
}

func (s *store) Queue(client driver.Client) driver.Queue {
	q := &queue{
		Client: client, store: s, readNow: newBell(),
		handlers: map[string]*driver.Subscription{}, subscribedAt: map[*driver.Subscription]time.Time{}, stranded: map[partitions]string{},
	}
	q.idle.L = &s.mu
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[client.Name] = q
	return q
}

func (q *queue) handlerOf(topic string) *driver.Subscription {
	if handler := q.handlers[topic]; handler != nil {
		return handler
	}
	return q.handlers[driver.AllTopics]
}

func (q *queue) own(parts partitions) {
	if parts != q.owned {
		q.owned = parts
		q.reset()
	}
}

// reset drops what was read ahead, and starts again from the head of the stored queue.
func (q *queue) reset() {
	q.window.dropWaiting()
	q.readTo = 0
	q.resets++
	q.wakeReader()
	q.retrying.fire()
}

func (q *queue) wakeReader() {
	q.unread = true
	q.wakeIfHungry()
}

func (q *queue) wakeIfHungry() {
	if q.wantsRead() || len(q.window.spent) >= readBatch {
		q.readNow.ring()
	}
}

func (q *queue) wakeWorkers() {
	q.idle.Broadcast()
	q.retrying.fire()
}

func (q *queue) wantsRead() bool {
	w := &q.window
	return q.unread && q.owned != 0 && !q.stored.paused && w.bytes <= windowBytes/2 &&
		len(w.items)-len(w.spent)+readBatch <= windowItems+q.workers
}

// lead acts on an item that has come to the front of its lane.
func (q *queue) lead(it *item) {
	if it.handler == nil {
		q.stranded[it.part] = it.event.Topic
		return
	}
	q.window.offer(it)
	q.idle.Signal()
}
