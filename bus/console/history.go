package console

import (
	"iter"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

const (
	maxRecords      = 50_000
	maxHistoryBytes = 32 << 20 // of the keys, contents and errors that records hold
	maxContentBytes = 1 << 20  // a larger payload is left out, so that it cannot empty the history
	maxFailures     = 64       // of each client, whose events are still to be made good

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
	published   map[string]*uint64                         // by topic
	failing     map[string][]failure                       // by client, the latest last
	ring        [maxRecords/pageSize + 1]*[pageSize]packed // see slot

	keepContent bool
	epoch       uint64 // tells its numbers from those of an earlier run
}

// failure is an event's latest failed attempt, which nothing has made good.
type failure struct {
	event driver.ID
	attempt
}

func newHistory(keepContent bool) *history {
	return &history{keepContent: keepContent, epoch: rand.Uint64(), published: map[string]*uint64{}, failing: map[string][]failure{}}
}

// Released implements observe.Observer.
func (h *history) Released(e *driver.Event) {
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
	count := h.published[e.Topic]
	if count == nil {
		count = new(uint64)
		h.published[e.Topic] = count
	}
	*count++
}

// Attempted implements observe.Observer.
func (h *history) Attempted(a observe.Attempt) {
	var p packed
	p.setEvent(a.Event)
	p.setAttempt(&a)

	h.mu.Lock()
	defer h.mu.Unlock()
	h.add(&p)
	if p.failed != nil || len(h.failing) > 0 {
		h.updateFailing(&p)
	}
}

// updateFailing needs h.mu.
func (h *history) updateFailing(p *packed) {
	failures := slices.DeleteFunc(h.failing[p.client], func(f failure) bool { return f.event == p.id || f.outcome == observe.Dropped })
	if p.failed != nil && p.failed.outcome != observe.Dead {
		failures = append(failures[max(0, len(failures)+1-maxFailures):], failure{p.id, p.unpack().attempt})
	}
	if len(failures) > 0 {
		h.failing[p.client] = failures
	} else {
		delete(h.failing, p.client)
	}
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

func (h *history) counters() (published map[string]uint64, failing map[string]failure) {
	h.mu.Lock()
	defer h.mu.Unlock()
	published = make(map[string]uint64, len(h.published))
	for topic, count := range h.published {
		published[topic] = *count
	}
	failing = make(map[string]failure, len(h.failing))
	for client, failures := range h.failing {
		failing[client] = failures[len(failures)-1]
	}
	return published, failing
}
