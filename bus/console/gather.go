package console

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// trace is all that is known of one event.
type trace struct {
	event    driver.Event
	position int64 // see driver.Retained
	rank     int
	due      time.Time
	timer    bool // it was published with a Timer
	pending  bool // the store has it, and has not released it yet
	retained bool // a durable store has told its fates

	attempts map[string][]attempt   // by client, oldest first
	fates    map[string]driver.Fate // by client; in memory, only those of dead letters
}

// gathering collects the best traces from the history and the store. However
// many events match, it holds no more than twice its limit.
type gathering struct {
	limit       int
	oldestFirst bool
	rank        func(*driver.Event) (rank int, ok bool) // the higher, the better

	traces map[driver.ID]*trace
	cutoff *trace // the best of those thrown away
}

// offer returns the event's trace, or nil if the event is not wanted. An event's
// place depends on it alone, so one that is kept to the end has missed nothing.
func (g *gathering) offer(e *driver.Event) *trace {
	t := g.traces[e.ID]
	if t == nil {
		rank, ok := g.rank(e)
		if !ok {
			return nil
		}
		if len(g.traces) == 2*g.limit {
			g.prune()
		}
		if g.cutoff != nil && g.compare(rank, e, g.cutoff) >= 0 {
			return nil
		}
		t = &trace{event: *e, rank: rank, attempts: map[string][]attempt{}, fates: map[string]driver.Fate{}}
		g.traces[e.ID] = t
	}
	if hasPayload(e) {
		t.event = *e
	}
	if e.Extra != nil {
		t.due = e.Due
	}
	t.timer = t.timer || e.ChangesTimer()
	return t
}

// offerRetained reports whether any of the events is among the best so far.
func (g *gathering) offerRetained(events []driver.Retained) (wanted bool) {
	for _, e := range events {
		if t := g.offer(e.Event); t != nil {
			t.position = max(t.position, e.Position)
			wanted = true
		}
	}
	return wanted
}

// compare is negative if the event of that rank goes before the trace.
func (g *gathering) compare(rank int, e *driver.Event, t *trace) int {
	age := cmp.Or(cmp.Compare(e.UnixNano, t.event.UnixNano), bytes.Compare(e.ID[:], t.event.ID[:]))
	if !g.oldestFirst {
		age = -age
	}
	return cmp.Or(t.rank-rank, age)
}

// prune keeps the best traces, and returns them in order.
func (g *gathering) prune() []*trace {
	sorted := slices.SortedFunc(maps.Values(g.traces), func(a, b *trace) int { return g.compare(a.rank, &a.event, b) })
	if len(sorted) <= g.limit {
		return sorted
	}
	g.cutoff = sorted[g.limit]
	for _, t := range sorted[g.limit:] {
		delete(g.traces, t.event.ID)
	}
	return sorted[:g.limit]
}

// maxAttempts of one delivery are shown, the latest, for a client that retries for ever.
const maxAttempts = 50

func (t *trace) addAttempt(a attempt) {
	attempts := append(t.attempts[a.client], a)
	t.attempts[a.client] = attempts[max(0, len(attempts)-maxAttempts):]
}

// lastAttempt is zero if the history has none.
func (t *trace) lastAttempt(client string) (last attempt) {
	if attempts := t.attempts[client]; len(attempts) > 0 {
		last = attempts[len(attempts)-1]
	}
	return last
}

// addFate keeps the graver one if the client has one already, as for events that share an ID.
func (t *trace) addFate(fate driver.Fate) {
	known, ok := t.fates[fate.Client]
	if !ok || fate.State <= known.State {
		t.fates[fate.Client] = fate
	}
}
