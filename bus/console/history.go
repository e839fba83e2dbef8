package console

import (
	"iter"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"time"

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
)

// record is a publication, or an attempt if it has an outcome. Its event is a
// copy, so that it can do without the content.
type record struct {
	event driver.Event
	attempt
	size int
}

type attempt struct {
	client      string
	number      int
	start, end  time.Time
	outcome     observe.Outcome
	text, stack string
}

// history is the bus's tap. It keeps the latest records, numbered from 0.
type history struct {
	keepContent bool
	epoch       uint64 // tells its numbers from those of an earlier run

	mu          sync.Mutex
	ring        []record // record n is at n % maxRecords; it grows to that length
	first, next uint64
	size        int
	published   map[string]*uint64   // by topic
	failing     map[string][]failure // by client, the latest last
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
	r := record{event: bare(e), size: len(e.Key)}
	if h.keepContent {
		r.keepContent(e)
	}
	if e.Extra != nil && r.event.Extra == nil && !e.Due.IsZero() {
		r.event.Extra = &driver.Extra{Due: e.Due}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.add(&r)
	count := h.published[e.Topic]
	if count == nil {
		count = new(uint64)
		h.published[e.Topic] = count
	}
	*count++
}

// Attempted implements observe.Observer.
func (h *history) Attempted(a observe.Attempt) {
	r := record{
		event:   bare(a.Event),
		attempt: attempt{a.Client, a.Number, a.Start, a.End, a.Outcome, a.Failure.Text, a.Failure.Stack},
		size:    len(a.Event.Key) + len(a.Failure.Text) + len(a.Failure.Stack),
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.add(&r)
	failures := slices.DeleteFunc(h.failing[a.Client], func(f failure) bool { return f.event == a.Event.ID || f.outcome == observe.Dropped })
	if a.Outcome == observe.Retried || a.Outcome == observe.Dropped {
		failures = append(failures[max(0, len(failures)+1-maxFailures):], failure{a.Event.ID, r.attempt})
	}
	if len(failures) > 0 {
		h.failing[a.Client] = failures
	} else {
		delete(h.failing, a.Client)
	}
}

// bare returns the event without its content.
func bare(e *driver.Event) driver.Event {
	bare := driver.Event{Origin: e.Origin, ID: e.ID, Key: e.Key, UnixNano: e.UnixNano}
	if e.Chain != nil {
		bare.Chain = new(*e.Chain) // the original shares the payload's allocation
	}
	return bare
}

func (r *record) keepContent(e *driver.Event) {
	room := budget(maxContentBytes)
	room.weigh(reflect.ValueOf(e.Payload), 0)
	if e.Extra != nil {
		room -= budget(cap(e.Data) + len(e.IdempotencyKey))
		for name, value := range e.Headers {
			room -= budget(len(name) + len(value))
		}
	}
	if room >= 0 {
		r.event.Payload, r.event.Extra = e.Payload, e.Extra
		r.size += maxContentBytes - int(room)
	}
}

// add needs h.mu.
func (h *history) add(r *record) {
	for h.size += r.size; h.size > maxHistoryBytes || h.next-h.first == maxRecords; h.first++ {
		oldest := &h.ring[h.first%maxRecords]
		h.size -= oldest.size
		*oldest = record{}
	}
	if len(h.ring) < maxRecords {
		h.ring = append(h.ring, *r)
	} else {
		h.ring[h.next%maxRecords] = *r
	}
	h.next++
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
		batch := make([]record, 0, readBatch)
		for ; from < to; from += uint64(len(batch)) {
			batch = batch[:0]
			h.mu.Lock()
			from = max(from, h.first)
			for n := from; n < min(to, from+readBatch); n++ {
				batch = append(batch, h.ring[n%maxRecords])
			}
			h.mu.Unlock()
			for i := range batch {
				if !yield(from+uint64(i), &batch[i]) {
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
