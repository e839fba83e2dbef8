package console

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// maxSameID is how many events with one ID count towards their trace's fates.
const maxSameID = 10

// trace is all that is known of one event. Of several wanted events with one ID, it shows the newest, with the gravest fates.
type trace struct {
	shown
	rank     int
	retained bool              // a durable store has told its fates
	sameID   []driver.Retained // where the store has the ID

	attempts map[string][]attempt   // by client, oldest first
	fates    map[string]driver.Fate // by client; in memory, only those of dead letters
}

// shown is the part of a trace that must not be mixed with that of another event.
type shown struct {
	event    driver.Event
	position int64 // see driver.Retained
	due      time.Time
	timer    bool // it was published with a Timer
	pending  bool // the store had not released it when the request began
}

// is tells the event from others with its ID.
func (s *shown) is(e *driver.Event) bool { return e.UnixNano == s.event.UnixNano }

// unreleased reports whether the event has reached no queue, so that any fate of its ID is another event's.
func (s *shown) unreleased() bool { return s.pending && s.position == 0 }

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
	rank, ok := g.rank(e)
	t := g.traces[e.ID]
	switch {
	case !ok:
		return nil
	case t == nil:
		if len(g.traces) == 2*g.limit {
			g.prune()
		}
		if g.cutoff != nil && g.compare(rank, e, g.cutoff) >= 0 {
			return nil
		}
		t = &trace{shown: shown{event: *e}, rank: rank, attempts: map[string][]attempt{}, fates: map[string]driver.Fate{}}
		g.traces[e.ID] = t
	case e.UnixNano > t.event.UnixNano:
		t.shown = shown{event: *e}
	case !t.is(e):
		return t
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
		t := g.offer(e.Event)
		if t == nil {
			continue
		}
		wanted = true
		if t.is(e.Event) {
			t.position = max(t.position, e.Position)
		}
		known := slices.ContainsFunc(t.sameID, func(other driver.Retained) bool { return other.Position == e.Position })
		if !known && len(t.sameID) < maxSameID {
			t.sameID = append(t.sameID, e)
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
