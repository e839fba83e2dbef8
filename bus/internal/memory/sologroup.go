package memory

import (
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// soloGroup is the entries that a soloWorker has taken from the queue, besides its current one.
// That moves along the group as outcomes come. Store.mu guards it.
type soloGroup struct {
	handled []*driver.Event // acknowledged, and still counted as queued until Next
	members []member        // with the worker, after its current entry
	later   []entry         // given back or passed over; they go before the rest of the queue
	dropped bool            // a member's subscription has ended
	reached bool            // the current entry has an outcome
}

type member struct {
	entry
	dropped bool // its subscription has ended
}

// Extend implements driver.Worker. A batch passes over the events of other subscriptions, and
// later ones with their keys. A transaction passes over none, which keeps one order over all topics.
func (w *soloWorker) Extend(ctx context.Context, size int) (deliveries []*driver.Delivery) {
	q, s, g := w.queue, w.queue.store, &w.group
	s.lock()
	defer s.mu.Unlock()
	w.reclaim()
	w.extended = true

	grouping := w.current.subscription.Grouping
	builder := driver.NewGroupBuilder(w.current.subscription, w.current.event, size)
	deadline := time.Now().Add(grouping.Wait)
	var passed []entry
	passedKeys := map[string]bool{}
	for !builder.Done() && !w.interrupted() {
		e, found := w.takeNext()
		if !found {
			wait := time.Until(deadline)
			if wait <= 0 || ctx.Err() != nil || len(passed) > 0 {
				break
			}
			w.retryWait.Wait(ctx, &s.mu, wait)
			continue
		}
		if !passedKeys[e.event.Key] && builder.Fits(e.subscription, e.event) {
			builder.Add(e.event)
			g.members = append(g.members, member{entry: e})
			deliveries = append(deliveries, &driver.Delivery{Client: q.client.Name, Event: e.event, Subscription: e.subscription, Attempt: 1})
			continue
		}
		builder.Pass()
		passed, passedKeys[e.event.Key] = append(passed, e), true
		if !grouping.IsBatch() {
			break
		}
	}
	g.later = slices.Insert(g.later, 0, passed...)
	return deliveries
}

// Interrupted implements driver.Worker.
func (w *soloWorker) Interrupted() bool {
	w.queue.store.mu.Lock()
	defer w.queue.store.mu.Unlock()
	return w.interrupted()
}

// Yield implements driver.Worker. There is no other worker to yield to.
func (w *soloWorker) Yield(*driver.Delivery) {}

// The methods below need Store.mu.

func (w *soloWorker) interrupted() bool {
	return w.queue.paused || w.queue.store.closed || w.dropped || w.dead || w.group.dropped
}

// takeNext takes the oldest entry that is not with the worker.
func (w *soloWorker) takeNext() (e entry, found bool) {
	switch {
	case len(w.group.later) > 0:
		return w.group.takeLater(), true
	case !w.queue.waiting.empty():
		return w.queue.waiting.take(1).at(0), true
	}
	return entry{}, false
}

// reachNext makes the first entry without an outcome the current one, which is about to get it.
func (w *soloWorker) reachNext() {
	g := &w.group
	if !g.reached {
		g.reached = true
		return
	}
	if w.dead {
		w.queue.finish(w.current.event, true)
	} else {
		g.handled = append(g.handled, w.current.event)
	}
	w.queue.retrying.remove(w.position)
	next := g.members[0]
	g.members = g.members[1:]
	w.current, w.position, w.dead, w.dropped = next.entry, 0, false, next.dropped
}

// endGroup finishes the handled entries, and gives back those without an outcome.
func (w *soloWorker) endGroup() {
	q, g := w.queue, &w.group
	for _, e := range g.handled {
		q.finish(e, false)
	}
	var returned []entry
	for _, m := range g.members {
		if m.dropped {
			q.client.Dropped(1)
			q.finish(m.event, false)
		} else {
			returned = append(returned, m.entry)
		}
	}
	switch {
	case g.reached, w.dead:
	case w.dropped:
		q.client.Dropped(1)
	default: // the first entry comes again at once
		w.retryAt, w.nextAttempt = time.Now(), w.delivery.Attempt
	}
	*g = soloGroup{later: slices.Insert(g.later, 0, returned...)}
	w.extended = false
}

func (g *soloGroup) takeLater() entry {
	e := g.later[0]
	g.later[0], g.later = entry{}, g.later[1:]
	return e
}

// drop removes and returns the subscription's events that were left for later. Members are dropped when the group ends.
func (g *soloGroup) drop(subscription *driver.Subscription) (dropped []*driver.Event) {
	for i := range g.members {
		if m := &g.members[i]; m.subscription == subscription {
			m.dropped, g.dropped = true, true
		}
	}
	g.later = slices.DeleteFunc(g.later, func(e entry) bool {
		if e.subscription == subscription {
			dropped = append(dropped, e.event)
		}
		return e.subscription == subscription
	})
	return dropped
}
