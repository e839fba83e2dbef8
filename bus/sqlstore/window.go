package sqlstore

import (
	"container/heap"
	"maps"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// entry names a row of a client's queue. A redrive or replay gives an event a
// new revision, so a late acknowledgement of its earlier delivery misses it.
// Under another lease than it was read with, the numbers may name another row.
type entry struct{ lease, client, seq, revision int64 }

// item is a queued event in memory.
type item struct {
	entry
	event    *driver.Event // nil once it is settled
	eventID  driver.ID
	damage   error // why the stored event cannot be read
	size     int
	part     partitions
	attempts int // those recorded so far
	retryAt  time.Time
	handler  *driver.Subscription // nil if only another process can take it

	load *load // its client's

	stage        stage
	began        time.Time // of the latest attempt
	claim        lease     // as it was then, so that no snapshot of the attempt is older
	unsubscribed bool      // its row was deleted during an attempt, so it is dropped unless that succeeds
}

type stage int

const (
	waiting  stage = iota
	taken          // a worker has it, and waits for its next attempt
	running        // a handler has it
	handled        // its row is yet to be deleted
	finished       // its row is gone, but a read under way may still show it
)

// window is the first part of a client's queue. It gives out the oldest item
// whose key is not under way. It needs store.mu.
type window struct {
	items map[entry]*item
	lanes map[string][]*item // by key: the item that is under way or next, and those behind it
	ready bySeq              // the first items of lanes, if they are waiting and have a handler
	bytes int                // of the waiting items
	spent []entry            // the finished items
}

// add appends an item that was read, and reports whether it leads its lane.
func (w *window) add(it *item) bool {
	if w.items[it.entry] != nil {
		return false
	}
	if w.items == nil {
		w.items, w.lanes = map[entry]*item{}, map[string][]*item{}
	}
	key := it.event.Key
	w.items[it.entry], w.lanes[key], w.bytes = it, append(w.lanes[key], it), w.bytes+it.size
	return len(w.lanes[key]) == 1
}

func (w *window) offer(it *item) { heap.Push(&w.ready, it) }

func (w *window) take() *item {
	it := heap.Pop(&w.ready).(*item)
	it.stage, w.bytes = taken, w.bytes-it.size
	return it
}

// leave takes an item that was under way out of its lane, and returns the next one, if any.
func (w *window) leave(it *item) *item {
	key := it.event.Key
	lane := w.lanes[key]
	if len(lane) == 1 {
		delete(w.lanes, key)
		return nil
	}
	lane[0], w.lanes[key] = nil, lane[1:]
	return lane[1]
}

func (w *window) finish(e entry) {
	w.items[e].stage, w.spent = finished, append(w.spent, e)
}

// sweep forgets the finished items. No read may be under way.
func (w *window) sweep() {
	for _, e := range w.spent {
		delete(w.items, e)
	}
	w.spent = w.spent[:0]
}

// dropWaiting forgets the items that no worker has taken.
func (w *window) dropWaiting() {
	maps.DeleteFunc(w.items, func(_ entry, it *item) bool { return it.stage == waiting })
	for key, lane := range w.lanes {
		if lane[0].stage == waiting {
			delete(w.lanes, key)
		} else {
			w.lanes[key] = []*item{lane[0]}
		}
	}
	w.ready, w.bytes = nil, 0
}

// busy returns the partitions in which another process would repeat this one's
// work, and those of them with an attempt that has run since the given time.
func (w *window) busy(since time.Time) (parts, slow partitions) {
	for _, it := range w.items {
		if it.stage != waiting && it.stage != finished {
			parts |= it.part
		}
		if it.stage == running && it.began.Before(since) {
			slow |= it.part
		}
	}
	return parts, slow
}

// bySeq implements heap.Interface.
type bySeq []*item

func (h *bySeq) Len() int           { return len(*h) }
func (h *bySeq) Less(i, j int) bool { return (*h)[i].seq < (*h)[j].seq }
func (h *bySeq) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *bySeq) Push(it any)        { *h = append(*h, it.(*item)) }

func (h *bySeq) Pop() any {
	last := len(*h) - 1
	it := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return it
}
