package console

import (
	"iter"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

const (
	maxRecords      = 50_000
	maxHistoryBytes = 32 << 20 // of the keys, contents and errors that records hold
	maxContentBytes = 1 << 20  // a larger payload is left out, so that it cannot empty the history

	// readBatch records are copied under the lock at a time, which is all that
	// a reader can make the bus wait for.
	readBatch = 64

	// pageSize records are allocated at a time, so that a quiet bus has a small
	// history, and a busy one never waits for it to be copied.
	pageSize = 1024
)

// history is the bus's tap. It keeps the latest records, numbered from 0.
type history struct {
	// What every record changes comes first, to share a cache line with the lock.
	mu          sync.Mutex
	first, next uint64
	size        int
	traffic     traffic
	ring        [maxRecords/pageSize + 1]*[pageSize]packed // see slot

	keepContent bool
	epoch       uint64 // tells its numbers from those of an earlier run
}

func newHistory(keepContent bool) *history {
	return &history{keepContent: keepContent, epoch: rand.Uint64(), traffic: newTraffic()}
}

// Released implements observe.Observer.
func (h *history) Released(e *driver.Event, at int64) {
	var p packed
	p.setEvent(e)
	if h.keepContent {
		p.setContent(e)
	}
	if p.extra == nil && e.Delayed() {
		p.extra = &driver.Extra{Due: e.Due, Timer: e.Timer}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.add(&p)
	h.traffic.countPublication(e, at)
}

// Attempted implements observe.Observer.
func (h *history) Attempted(a observe.Attempt) {
	var p packed
	p.setEvent(a.Event)
	p.setAttempt(&a)

	h.mu.Lock()
	defer h.mu.Unlock()
	h.add(&p)
	h.traffic.countAttempt(&a)
}

// add needs h.mu.
func (h *history) add(p *packed) {
	slot := h.slot(h.next) // holds the oldest record if the ring is full, and is zero otherwise
	h.size += int(p.size - slot.size)
	*slot = *p
	h.next++
	if h.next-h.first > maxRecords {
		h.first++
	}
	for h.size > maxHistoryBytes {
		oldest := h.slot(h.first)
		h.size -= int(oldest.size)
		*oldest = packed{}
		h.first++
	}
}

// slot returns the place of record n in the ring. It needs h.mu.
func (h *history) slot(n uint64) *packed {
	n %= maxRecords
	page := &h.ring[n/pageSize]
	if *page == nil {
		*page = new([pageSize]packed)
	}
	return &(*page)[n%pageSize]
}

// end returns the number that the next record will get.
func (h *history) end() uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.next
}

// between yields, oldest first and with their numbers, those records from one
// number up to another that are still kept. Each is valid until the next.
func (h *history) between(from, to uint64) iter.Seq2[uint64, *record] {
	return func(yield func(uint64, *record) bool) {
		var r record
		batch := make([]packed, 0, readBatch)
		for ; from < to; from += uint64(len(batch)) {
			batch = batch[:0]
			h.mu.Lock()
			from = max(from, h.first)
			for n := from; n < min(to, from+readBatch); n++ {
				batch = append(batch, *h.slot(n))
			}
			h.mu.Unlock()
			for i := range batch {
				r = batch[i].unpack()
				if !yield(from+uint64(i), &r) {
					return
				}
			}
		}
	}
}

func (h *history) readTraffic(now time.Time) trafficReport {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.traffic.report(now)
}
