package console

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

// How far a search reaches into the store.
const (
	maxRetained = 5_000   // of a durable store's latest events
	maxLetters  = 100_000 // of each client's oldest dead letters
	letterBatch = 500
	letterTime  = 3 * time.Second // for each client, on a store that is slow to list them
)

// trace is all that is known of one event.
type trace struct {
	event    driver.Event
	rank     int
	due      time.Time
	attempts map[string][]attempt // by client, oldest first
	dead     []string             // the clients that have it among their dead letters
}

// gathering collects the best traces from the history and the store. However
// many events match, it holds no more than twice its limit.
type gathering struct {
	limit       int
	oldestFirst bool
	rank        func(*driver.Event) (rank int, ok bool) // the higher, the better

	traces  map[driver.ID]*trace
	cutoff  *trace // the best of those thrown away
	queues  map[string]driver.Status
	partial bool
	unread  []string // the clients whose dead letters were not all read
}

// gather reads up to the given number of a durable store's retained events.
func (c *console) gather(ctx context.Context, g *gathering, retained int) ([]*trace, error) {
	g.traces, g.queues = map[driver.ID]*trace{}, map[string]driver.Status{}
	// The queues come first: an event that has left its queue is then in the history or dead.
	queues, err := c.observed.Store.Status(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the queues' state: %w", err)
	}
	if archive, ok := c.observed.Store.(driver.Archive); ok {
		events, err := archive.Recent(ctx, retained)
		if err != nil {
			return nil, fmt.Errorf("reading the retained events: %w", err)
		}
		for _, e := range events {
			g.offer(e)
		}
		g.partial = len(events) == maxRetained
	}
	for _, r := range c.history.between(0, c.history.end()) {
		if t := g.offer(&r.event); t != nil && r.outcome != "" {
			t.addAttempt(r.attempt)
		}
	}
	for _, q := range queues {
		g.queues[q.Client] = q
		if q.Dead > 0 {
			if err := c.gatherLetters(ctx, g, q.Client); err != nil {
				return nil, fmt.Errorf("reading the dead letters of %q: %w", q.Client, err)
			}
		}
	}
	return g.prune(), nil
}

func (c *console) gatherLetters(ctx context.Context, g *gathering, client string) error {
	read, deadline := 0, time.Now().Add(letterTime)
	return c.eachLetter(ctx, client, 0, letterBatch, func(letter driver.DeadLetter) bool {
		if read++; read > maxLetters || read > letterBatch && time.Now().After(deadline) {
			g.partial, g.unread = true, append(g.unread, client)
			return false
		}
		if t := g.offer(letter.Event); t != nil {
			t.addLetter(client, letter)
		}
		return true
	})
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
		t = &trace{event: *e, rank: rank}
		g.traces[e.ID] = t
	}
	if hasPayload(e) {
		t.event = *e
	}
	if e.Extra != nil {
		t.due = e.Due
	}
	return t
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
	if t.attempts == nil {
		t.attempts = map[string][]attempt{}
	}
	attempts := append(t.attempts[a.client], a)
	t.attempts[a.client] = attempts[max(0, len(attempts)-maxAttempts):]
}

// givenUp stands in a flow where an operator made a dead letter, which takes no attempt.
const givenUp observe.Outcome = "given-up"

// addLetter also adds how the letter came about, unless the history has that.
func (t *trace) addLetter(client string, letter driver.DeadLetter) {
	t.dead = append(t.dead, client)
	known := t.attempts[client]
	if len(known) > 0 && known[len(known)-1].outcome == observe.Dead {
		return
	}
	outcome := observe.Dead
	if strings.HasPrefix(letter.Error, driver.GivenUp) {
		outcome = givenUp
	}
	t.addAttempt(attempt{client: client, number: letter.Attempts, end: letter.DiedAt, outcome: outcome, text: letter.Error, stack: letter.Stack})
}
