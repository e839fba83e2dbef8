package dispatch

import (
	"maps"
	"math/rand/v2"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	// failuresToOpen is how many messages in a row must fail their first attempt to open the breaker.
	failuresToOpen = 16
	// probeWindow is how many ready messages a dispatcher without a read-ahead limit chooses its probes from.
	probeWindow = 4096
	// retriesPerProbe is more than the default policy gives one message.
	retriesPerProbe = 8
	// maxFailingKeys is how many failing keys a breaker remembers. It then starts afresh.
	maxFailingKeys = 1 << 14
)

// breaker keeps a dependency's outage from using up the attempts of a whole backlog.
//
// While it is open, retries go on, but a message without a failed attempt starts only as
// a probe, and there are as many probes at a time as workers. So events die as fast as they
// would if each kept its worker until its last attempt, and no faster. Any success closes it.
//
// A few bad keys with many events each open it too, whenever nothing else is queued. So
// each time it opens it has one extra probe, for the first new message of any other key.
type breaker struct {
	workers int
	report  func(open bool)

	failingKeys map[string]bool // their last attempt failed, however many others have succeeded since

	failures int             // first attempts that have failed since the last success
	keys     map[string]bool // of those, up to one more than there are workers
	open     bool
	probes   map[int64]time.Time // by Seq, with the time at which each stops counting
	turn     int                 // how many probes have started since it opened
	extra    extraProbe
}

type extraProbe uint8

const (
	extraUnused extraProbe = iota
	extraDue
	extraUsed
)

// record takes in the outcome of an attempt. A permanent error or a RetryAfter says nothing of an outage.
func (b *breaker) record(key string, seq int64, attempt int, action driver.Action) {
	b.recordKey(key, action)
	switch {
	case action == driver.Ack:
		b.close()
	case action != driver.Retry:
		b.endProbe(seq)
	case attempt == 1 && !b.open:
		b.countFailure(key)
	}
}

// endProbe lets the next probe start, if that message was one.
func (b *breaker) endProbe(seq int64) { delete(b.probes, seq) }

func (b *breaker) recordKey(key string, action driver.Action) {
	switch action {
	case driver.Ack:
		delete(b.failingKeys, key)
	case driver.Retry:
		if b.failingKeys == nil || len(b.failingKeys) == maxFailingKeys {
			b.failingKeys = map[string]bool{}
		}
		b.failingKeys[key] = true
	}
}

// recordReady hears of a message that is ready for its first attempt.
func (b *breaker) recordReady(key string) {
	if b.open && b.extra == extraUnused && !b.failingKeys[key] {
		b.extra = extraDue
	}
}

func (b *breaker) countFailure(key string) {
	if b.failures == 0 {
		b.keys = map[string]bool{}
	}
	b.failures++
	if len(b.keys) <= b.workers {
		b.keys[key] = true
	}
	// With no more failing keys than workers, probes would be no slower, and would only delay healthy keys.
	if b.failures >= failuresToOpen && len(b.keys) > b.workers {
		b.open, b.probes, b.turn, b.extra = true, map[int64]time.Time{}, 0, extraUnused
		b.report(true)
	}
}

func (b *breaker) close() {
	if b.open {
		b.report(false)
	}
	if b.failures > 0 {
		b.failures, b.keys, b.open, b.probes = 0, nil, false, nil
	}
}

// retriesPerTurn returns how many due retries go before a new message. If attempts fail slowly, as
// by a timeout, equal turns would start probes faster than any could reach its last attempt.
func (b *breaker) retriesPerTurn() int {
	if b.open && b.extra != extraDue {
		return retriesPerProbe
	}
	return 1
}

// nextStart returns when a new message may start, or the zero time if it may now.
func (b *breaker) nextStart(now time.Time) (at time.Time) {
	if len(b.probes) < b.workers || b.extra == extraDue {
		return time.Time{}
	}
	maps.DeleteFunc(b.probes, func(_ int64, until time.Time) bool { return !until.After(now) })
	if len(b.probes) < b.workers {
		return time.Time{}
	}
	for _, until := range b.probes {
		at = earlier(at, until)
	}
	return at
}

// takeProbe removes the next probe from the ready messages. It needs d.mu.
//
// The failures may come from a run of bad events and not from an outage. Probes from
// all over the queue then find the good ones, wherever they are, and above all the newest.
func (d *Dispatcher[R]) takeProbe(now time.Time) *Message[R] {
	var index int // the oldest
	switch turn := d.breaker.turn % 4; {
	case d.breaker.extra == extraDue:
		d.breaker.extra = extraUsed
		index = d.newestToProbe()
	case turn == 0, turn == 2:
		index = d.newestToProbe()
	case turn == 3:
		index = rand.IntN(d.ready.Len())
	}
	m := d.ready.remove(index)
	d.breaker.turn++
	d.breaker.probes[m.Seq] = now.Add(probeEvery)
	return m
}

// newestToProbe returns the index of the newest ready message whose key is not failing, or else of the oldest. It needs d.mu.
func (d *Dispatcher[R]) newestToProbe() (index int) {
	var newest int64
	for i, m := range d.ready.items {
		if m.Seq > newest && !d.breaker.failingKeys[m.OrderKey] {
			index, newest = i, m.Seq
		}
	}
	return index
}
