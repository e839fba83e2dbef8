package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// search is a worker's search for the messages of its group. Dispatcher.mu guards it.
type search[R any] struct {
	*driver.GroupBuilder
	grouping *driver.Grouping
	last     map[string]*Message[R] // the group's last message of each key
	followed map[string]bool        // the keys whose last message may have another behind it
	blocked  bool                   // one of its keys has a message that must wait for the group to end
}

// Extend implements driver.Worker.
func (w *Worker[R]) Extend(ctx context.Context, size int) []*driver.Delivery {
	d := w.dispatcher
	d.mu.Lock()
	w.endLead()
	if size > 1 && w.mayLead() {
		w.collect(ctx, size)
	}
	d.mu.Unlock()

	if d.options.AtMostOnce {
		w.beginAdded(ctx)
	}
	added := w.messages[1:]
	deliveries := make([]*driver.Delivery, len(added))
	for i, m := range added {
		deliveries[i] = new(d.deliveryOf(m))
	}
	return deliveries
}

// beginAdded records the only attempts of the messages that have joined, or else gives them back.
func (w *Worker[R]) beginAdded(ctx context.Context) {
	d := w.dispatcher
	if !w.Interrupted() {
		err := w.begin(context.WithoutCancel(ctx), w.messages[1:])
		if err == nil {
			return
		}
		d.Reload() // the store may or may not have them as begun
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	first := w.messages[0]
	w.removeIf(func(m *Message[R]) bool { return m != first })
}

// Interrupted implements driver.Worker.
func (w *Worker[R]) Interrupted() bool {
	d := w.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	return w.interrupted(d.options.Clock.Now())
}

// Yield implements driver.Worker.
func (w *Worker[R]) Yield(slow *driver.Delivery) {
	d := w.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	pending := w.messages[w.settled:]
	i := slices.IndexFunc(pending, func(m *Message[R]) bool { return m.Event.ID == slow.Event.ID })
	key := pending[i].OrderKey
	w.removeIf(func(m *Message[R]) bool { return m.OrderKey != key })
}

// The methods below need d.mu.

// mayLead reports whether others may join the worker's message. Retries, probes and marked attempts run alone.
func (w *Worker[R]) mayLead() bool {
	d := w.dispatcher
	return w.messages[0].Attempts == 0 && w.markWith == 0 && !d.breaker.open && !d.tooManyWait()
}

// endLead lets the other workers start again, if they have waited for this one's Extend.
func (w *Worker[R]) endLead() {
	if d := w.dispatcher; d.leader == w {
		d.leader = nil
		d.wakeWorker()
	}
}

func (w *Worker[R]) interrupted(now time.Time) bool {
	d := w.dispatcher
	if d.paused || d.stopped || !d.leaseValid(now) {
		return true
	}
	if w.soundAt == d.invalidations { // or a batch that waits to fill would look at all its messages for each new one
		return false
	}
	if slices.ContainsFunc(w.messages[w.settled:], func(m *Message[R]) bool { return m.needsReload || m.isGone() }) {
		return true
	}
	w.soundAt = d.invalidations
	return false
}

// collect adds messages to the worker's until the group is complete. It gives up d.mu meanwhile.
func (w *Worker[R]) collect(ctx context.Context, size int) {
	d, first := w.dispatcher, w.messages[0]
	grouping := first.Subscription.Grouping
	w.search = &search[R]{
		GroupBuilder: driver.NewGroupBuilder(first.Subscription, first.Event, size),
		grouping:     grouping, last: map[string]*Message[R]{first.OrderKey: first},
		followed: map[string]bool{first.OrderKey: true},
	}
	d.searching = append(d.searching, w)
	defer func() {
		w.search = nil
		d.searching = slices.DeleteFunc(d.searching, func(other *Worker[R]) bool { return other == w })
		w.removeObsolete()
		d.wakeWorker()
		d.wakeFetcher() // no idle worker has fetched while this one did
	}()

	deadline := time.Now().Add(grouping.Wait)
	sizeAtFetch := 0
	for w.checked = 1; ; {
		now := d.options.Clock.Now()
		w.fill(now)
		wait := time.Until(deadline)
		switch {
		case w.search.Done(), w.interrupted(now):
			return
		case d.options.ReadAhead.OnDemand && d.more && !d.fetching && len(w.messages) > sizeAtFetch:
			sizeAtFetch = len(w.messages)
			_ = d.fetch(ctx) // an on-demand fetch cannot fail
		case wait <= 0, ctx.Err() != nil, w.search.blocked, d.othersNeedWorker(now):
			return
		case d.options.Obsolete != nil && w.checked < len(w.messages):
			// The store reads further ahead only once it has heard that these are taken.
			if removed := w.removeObsolete(); removed {
				return
			}
		default:
			d.changed.Wait(ctx, &d.mu, wait)
			sizeAtFetch = 0
		}
	}
}

func (d *Dispatcher[R]) othersNeedWorker(now time.Time) bool {
	othersWait := d.ready.Len()+d.suspects.Len() > 0 || d.retryIsDue(now)
	return othersWait && !d.hasFreeWorker()
}

// fill adds what is queued now, the oldest first. A message may join if it is ready, or next in a key that the group has.
func (w *Worker[R]) fill(now time.Time) {
	d, s := w.dispatcher, w.search
	if w.interrupted(now) || d.breaker.open {
		return
	}
	if s.grouping.IsBatch() {
		d.wakeSnoozed(now)
	}
	successors := messageHeap[R]{less: d.ready.less}
	for key := range s.followed {
		if next := s.last[key].next; next != nil {
			successors.add(next)
		} else {
			delete(s.followed, key)
		}
	}
	maxKeys := w.keyShare()
	var passed []*Message[R]
	for !s.Done() {
		from := &successors
		if len(s.last) < maxKeys && d.ready.Len() > 0 && (successors.Len() == 0 || d.ready.items[0].Seq < successors.items[0].Seq) {
			from = &d.ready
		}
		if from.Len() == 0 {
			break
		}
		m := from.remove(0)
		if w.mayJoin(m, now) {
			w.join(m)
			if m.next != nil {
				successors.add(m.next)
				s.followed[m.OrderKey] = true
			}
			continue
		}
		s.Pass()
		if from == &d.ready {
			passed = append(passed, m)
		} else {
			s.blocked = true
		}
		if d.options.InOrder && !s.grouping.IsBatch() {
			break
		}
	}
	for _, m := range passed {
		d.ready.add(m)
	}
	d.wakeFetcher()
}

// noteFollower tells the searches that a key has a new message. One that waits to fill would otherwise look at all its keys for each.
func (d *Dispatcher[R]) noteFollower(key string) {
	for _, w := range d.searching {
		if w.search.last[key] != nil {
			w.search.followed[key] = true
		}
	}
}

// keyShare returns how many keys the group may have, so that the other workers get theirs.
// One that waits to fill takes all, or each worker would wait with a part of a batch.
func (w *Worker[R]) keyShare() int {
	d := w.dispatcher
	if w.search.grouping.Wait > 0 {
		return len(d.keys)
	}
	active := len(d.keys) - d.waiting.Len()
	return (active + d.options.Workers - 1) / d.options.Workers
}

// wakeSnoozed makes ready the due messages that have only had RetryAfter, so that a batch comes again as one.
func (d *Dispatcher[R]) wakeSnoozed(now time.Time) {
	for d.retryIsDue(now) && d.waiting.items[0].Attempts == 0 && !d.waiting.items[0].isPlaceholder() {
		d.ready.add(d.waiting.remove(0))
	}
}

func (w *Worker[R]) mayJoin(m *Message[R], now time.Time) bool {
	switch {
	case m.isPlaceholder(), m.Err != nil, m.Attempts > 0, m.RetryAt.After(now), w.dispatcher.markFor(m) != 0:
		return false
	}
	return w.search.Fits(m.Subscription, m.Event)
}

func (w *Worker[R]) join(m *Message[R]) {
	w.dispatcher.uncount(m)
	m.state = running
	w.messages = append(w.messages, m)
	w.search.Add(m.Event)
	w.search.last[m.OrderKey] = m
}

// removeObsolete asks the store about the messages that have joined since it last did, and gives up d.mu
// meanwhile. It cuts the group before the first obsolete one, which is dropped when its turn comes.
func (w *Worker[R]) removeObsolete() (removed bool) {
	d, obsolete := w.dispatcher, w.dispatcher.options.Obsolete
	if obsolete == nil {
		return false
	}
	unchecked := w.messages[w.checked:]
	d.mu.Unlock()
	i := slices.IndexFunc(unchecked, obsolete)
	d.mu.Lock()
	if i < 0 {
		w.checked += len(unchecked)
		return false
	}
	w.checked += i
	first := unchecked[i]
	w.removeIf(func(m *Message[R]) bool {
		removed = removed || m == first
		return removed
	})
	return true
}

// removeIf gives back the messages without an outcome that match. It is asked about them in order.
func (w *Worker[R]) removeIf(match func(*Message[R]) bool) {
	kept := slices.Clone(w.messages[:w.settled])
	var returned []*Message[R]
	for _, m := range w.messages[w.settled:] {
		if match(m) {
			returned = append(returned, m)
		} else {
			kept = append(kept, m)
		}
	}
	w.messages = kept
	w.gone = append(w.gone, w.dispatcher.giveBack(returned)...)
	w.dispatcher.reloadStale(returned)
	w.dispatcher.wakeWorker()
}

// giveBack queues again the messages of a group that got no outcome. It returns those that have left the store meanwhile.
func (d *Dispatcher[R]) giveBack(messages []*Message[R]) (gone []*Message[R]) {
	before := map[*Message[R]]state{}
	for _, m := range messages {
		if m.isGone() {
			gone, before[m] = append(gone, m), m.state
		}
		m.state = queued
		d.count(m, &d.inReadAhead)
		first := d.keys[m.OrderKey].first
		first.stalled = false // so that a wait parks this one too
		if first == m {
			d.schedule(m)
		}
	}
	if len(gone) == 0 {
		return nil
	}
	d.forget(func(m *Message[R]) bool {
		_, isGone := before[m]
		return isGone
	})
	for _, m := range gone {
		if before[m] == done {
			m.state = done
		}
		d.countIfDropped(m)
	}
	return gone
}

// reloadStale reloads the partitions of the messages that were given back, if the store's record of one may differ.
func (d *Dispatcher[R]) reloadStale(returned []*Message[R]) {
	stale := map[int]bool{}
	for _, m := range returned {
		if m.needsReload {
			stale[m.Partition] = true
		}
	}
	if len(stale) > 0 {
		d.reload(func(partition int) bool { return stale[partition] })
	}
}
