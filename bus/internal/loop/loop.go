// Package loop finds handlers that set each other off without end.
//
// An event names its cause, but not how long its chain is. A [Detector]
// remembers that for the latest events that handlers published. Once a chain is
// suspiciously long, the detector notes its next steps until one comes again:
// those steps are the cycle.
//
// Nothing is stored with the events. So a chain that visits another process can
// be followed only if it returns after one step, whose cause is then known here.
package loop

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	// A chain is suspect from this many steps in a row.
	suspectDepth = 100
	// A loop that multiplies its events fills the backlog long before it is that
	// deep. So a flow is also suspect once it has this many events, and has
	// doubled this often while it got deeper.
	suspectEvents, suspectDoublings = 1000, 7
	// In memory, a publisher is watched from this rank; see mayLoop.
	watchedRank = 5
	// The least time between two warnings about the same clients.
	warnEvery = time.Minute
)

// Detector watches the events that handlers publish on one bus. It is safe for concurrent use.
type Detector struct {
	log *slog.Logger
	now func() time.Time

	mu       sync.Mutex // guards the rest
	events   recent[driver.ID, position]
	flows    recent[driver.ID, growth]
	warnedAt recent[string, time.Time] // by client
}

// NewDetector returns a detector that warns in the log.
func NewDetector(log *slog.Logger, now func() time.Time) *Detector {
	return &Detector{log: log, now: now}
}

// position is where an event stands in its chain.
type position struct {
	origin *driver.Origin
	depth  int    // steps since the chain began, or was last delayed or reported
	trail  *trail // nil unless the chain is suspect
}

// growth is how a flow has grown.
type growth struct {
	events, depth int
	doublings     int
	doubledAt     int // the number of events at the last doubling
}

func (g *growth) add(depth int) {
	g.events++
	if depth <= g.depth {
		return
	}
	g.depth = depth
	if g.events/2 >= g.doubledAt {
		g.doublings++
		g.doubledAt = g.events
	}
}

func (g *growth) multiplies() bool {
	return g.events >= suspectEvents && g.doublings >= suspectDoublings
}

// Published notes that the client's handler of cause publishes e. It may log,
// so the caller must hold no lock.
func (d *Detector) Published(client string, cause, e *driver.Event) {
	if !mayLoop(cause, e) {
		return
	}
	found := d.follow(client, cause, e)
	if found != nil && d.mayWarn(found) {
		d.log.Warn("handlers seem to be in an endless loop; give the chain an end, or if it is meant, publish one of its events with bus.After",
			"cycle", found.String(), "key", e.Key, "flow", e.Ancestry().Flow.String())
	}
}

// mayLoop spares ordinary events the detector's lock and maps.
//
// In memory an event points to its publisher, and each publisher's rank is kept
// above that of the publishers whose events set it off. Without a cycle the
// ranks settle at once, and are then only read. In a cycle they keep rising.
// The far end of a long pipeline is watched too, which costs only time.
func mayLoop(cause, e *driver.Event) bool {
	if cause.Payload == nil {
		// The cause was decoded, so its publisher is unknown. Only a flow's first step is skipped.
		return cause.Ancestry().Cause != driver.ID{}
	}
	rank := min(cause.Rank.Load()+1, watchedRank)
	if e.Rank.Load() < rank {
		e.Rank.Store(rank) // a race may lower it, until the next event raises it again
	}
	return rank == watchedRank
}

// follow records the position of e, and returns the cycle that it closes, or nil.
func (d *Detector) follow(client string, cause, e *driver.Event) cycle {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e.Delayed() {
		d.events.put(e.ID, position{origin: e.Origin})
		return nil
	}

	at := d.positionOf(cause)
	at.origin = e.Origin
	at.depth++
	flowID := e.Ancestry().Flow
	flow, _ := d.flows.get(flowID)
	flow.add(at.depth)

	var found cycle
	if at.trail != nil || at.depth >= suspectDepth || flow.multiplies() {
		at.trail = &trail{step{client, e.Topic}, at.trail}
		found = at.trail.cycle()
	}
	if found != nil {
		at, flow = position{origin: e.Origin}, growth{}
	}
	d.events.put(e.ID, at)
	d.flows.put(flowID, flow)
	return found
}

// positionOf needs d.mu. An event that it knows nothing of begins a chain.
func (d *Detector) positionOf(e *driver.Event) position {
	// With WithID, an event on another topic may have the same ID.
	if at, known := d.events.get(e.ID); known && at.origin.Topic == e.Topic {
		return at
	}
	// Another process may have published it, in answer to an event from this one.
	cause := e.Ancestry().Cause
	at, known := d.events.get(cause)
	if !known || cause == e.ID || e.Delayed() {
		return position{}
	}
	at.depth++
	if at.trail != nil {
		at.trail = &trail{step{e.Source, e.Topic}, at.trail}
	}
	return at
}

// mayWarn reports whether the cycle has a client that no recent warning named,
// and counts all its clients as named if so.
func (d *Detector) mayWarn(c cycle) bool {
	now := d.now()
	d.mu.Lock()
	defer d.mu.Unlock()
	news := slices.ContainsFunc(c, func(s step) bool {
		last, warned := d.warnedAt.get(s.client)
		return !warned || now.Sub(last) >= warnEvery
	})
	if news {
		for _, s := range c {
			d.warnedAt.put(s.client, now)
		}
	}
	return news
}
