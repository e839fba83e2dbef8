package sqldb

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// gate limits how many transactions handlers have open on the store's pool, and admits them in order.
type gate struct {
	mu        sync.Mutex
	inside    []*place
	queue     []*place
	longest   time.Duration     // that one has been inside, since a transaction last gave way
	quick     map[string]bool   // by client, whether its latest transaction was
	starvedAt time.Time         // when the store last waited in vain for a connection
	storeWork *notify.WaitGroup // the store's work that has begun since a transaction last gave way
}

// enter waits for a turn, unless the context ends.
func (g *gate) enter(ctx context.Context, p *place) error {
	g.mu.Lock()
	// An attempt's open transaction may be waiting for its second.
	second := slices.ContainsFunc(g.inside, func(other *place) bool { return other.event == p.event && other.client == p.client })
	if second || len(g.queue) == 0 && len(g.inside) < p.limit {
		g.add(p)
		g.mu.Unlock()
		return nil
	}
	p.admitted = make(chan struct{})
	g.queue = append(g.queue, p)
	g.mu.Unlock()

	for !notify.Wait(ctx, p.admitted, stalledAfter) {
		if ctx.Err() != nil {
			g.leave(p)
			return ctx.Err()
		}
		// The app may have begun its transaction before Join, and so have a connection or a lock that those inside need.
		if p.source.Begin == nil && g.stalled() {
			g.enterNow(p)
			break
		}
	}
	return nil
}

func (g *gate) noteStarved() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.starvedAt = time.Now()
}

// stalled reports whether the store, or else all who are inside, have long been waiting for a connection.
func (g *gate) stalled() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.starvedAt) < 2*stalledAfter { // so that no look misses it
		return true
	}
	return !slices.ContainsFunc(g.inside, func(p *place) bool { return p.beganAt.Load() != nil || time.Since(p.enteredAt) < stalledAfter/2 })
}

// enterNow counts a transaction that cannot wait, whatever the limit.
func (g *gate) enterNow(p *place) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.queue = without(g.queue, p)
	if !slices.Contains(g.inside, p) {
		g.add(p)
	}
}

// leave does nothing for a place that is neither inside nor in the queue.
func (g *gate) leave(p *place) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if slices.Contains(g.inside, p) {
		g.longest = max(g.longest, time.Since(p.enteredAt))
		g.recordSpeed(p)
	}
	g.inside, g.queue = without(g.inside, p), without(g.queue, p)
	for len(g.queue) > 0 && len(g.inside) < g.queue[0].limit {
		next := g.queue[0]
		g.queue = slices.Delete(g.queue, 0, 1)
		g.add(next)
		close(next.admitted)
	}
}

// recordSpeed needs g.mu.
func (g *gate) recordSpeed(p *place) {
	if g.quick == nil {
		g.quick = map[string]bool{}
	}
	began := p.beganAt.Load()
	g.quick[p.client] = began != nil && time.Since(*began) < quickTransaction
}

func (g *gate) isQuick(client string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.quick[client]
}

// add needs g.mu.
func (g *gate) add(p *place) {
	p.enteredAt = time.Now()
	g.inside = append(g.inside, p)
}

func without(places []*place, p *place) []*place {
	return slices.DeleteFunc(places, func(each *place) bool { return each == p })
}

// beginStoreWork counts work of the store's own that a handler's transaction may hold up. End it with Add(-1).
func (g *gate) beginStoreWork() *notify.WaitGroup {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.storeWork == nil {
		g.storeWork = new(notify.WaitGroup)
	}
	g.storeWork.Add(1)
	return g.storeWork
}

// giveWay lets the store finish the work that is waiting now, but not what comes later, which could go on for ever.
func (g *gate) giveWay(ctx context.Context, p *place) {
	g.mu.Lock()
	waiting, held := g.storeWork, g.longest
	// If another long transaction is inside, the store cannot go on anyway.
	blocked := slices.ContainsFunc(g.inside, func(other *place) bool { return other != p && !other.quick })
	if waiting == nil || waiting.Count() == 0 || blocked {
		g.mu.Unlock()
		return
	}
	g.storeWork, g.longest = nil, 0
	g.mu.Unlock()

	bounded, cancel := context.WithTimeout(ctx, min(max(held, minGiveWay), maxGiveWay))
	defer cancel()
	_ = waiting.Wait(bounded) // after the timeout, the two compete
	if pause := min(held/followUpShare, maxFollowUp); pause >= minFollowUp {
		notify.Sleep(ctx, pause)
	}
}
