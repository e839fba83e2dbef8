package dispatch

import (
	"container/heap"
	"slices"
	"sort"
)

// keyQueue is the messages of one key, linked in order. It is never empty.
type keyQueue[R any] struct{ first, last *Message[R] }

// Reload tells the dispatcher that what it has fetched of these partitions, or
// of all if none is given, is out of date or no longer this process's. Running
// attempts finish, and no other starts until it has been fetched again.
func (d *Dispatcher[R]) Reload(partitions ...int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	affected := func(p int) bool { return len(partitions) == 0 || slices.Contains(partitions, p) }
	for _, w := range d.workers {
		if w.message != nil && affected(w.message.Partition) {
			w.message.needsReload = true
		}
	}
	d.reload(affected)
}

// Deleted tells the dispatcher that the store no longer has the message. Unless
// it has been handled, or the attempt under way succeeds, it counts as dropped.
func (d *Dispatcher[R]) Deleted(m *Message[R]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m.deleted = true
	if m.state == queued {
		d.forget(func(other *Message[R]) bool { return other == m })
	}
	d.countIfDropped(m)
}

// Abandon counts a running message as dropped now, as the store closes and will refuse its outcome.
func (d *Dispatcher[R]) Abandon(m *Message[R]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if m.state == running {
		m.state = done
		d.options.Dropped(1)
	}
}

// DeleteFunc is Deleted for each message that matches. It returns those that were not running.
func (d *Dispatcher[R]) DeleteFunc(match func(*Message[R]) bool) (removed []*Message[R]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, w := range d.workers {
		if w.message != nil && match(w.message) {
			w.message.deleted = true
		}
	}
	removed = d.forget(match)
	for _, m := range removed {
		m.deleted = true
		d.countIfDropped(m)
	}
	return removed
}

// The methods below need d.mu.

func (d *Dispatcher[R]) countIfDropped(m *Message[R]) {
	if m.deleted && m.state == forgotten {
		m.state = done
		d.options.Dropped(1)
	}
}

func (d *Dispatcher[R]) enqueue(m *Message[R]) {
	q, known := d.keys[m.OrderKey]
	if known {
		q.last.next = m
		d.keys[m.OrderKey] = keyQueue[R]{q.first, m}
		return
	}
	d.keys[m.OrderKey] = keyQueue[R]{m, m}
	d.makeReady(m)
}

// dequeue removes the first message of a key, and lets the next one run.
func (d *Dispatcher[R]) dequeue(first *Message[R]) {
	next := first.next
	first.next = nil
	if next == nil {
		delete(d.keys, first.OrderKey)
		return
	}
	d.keys[first.OrderKey] = keyQueue[R]{next, d.keys[first.OrderKey].last}
	d.makeReady(next)
}

func (d *Dispatcher[R]) makeReady(m *Message[R]) {
	if !m.Unroutable {
		heap.Push(&d.ready, m)
	}
}

// reload forgets the partitions' queued messages, and has them fetched again.
func (d *Dispatcher[R]) reload(affected func(partition int) bool) {
	d.forget(func(m *Message[R]) bool { return affected(m.Partition) })
	for i := range d.partitions {
		if affected(i) {
			d.partitions[i] = partition{rewind: true}
		}
	}
	for _, w := range d.workers {
		if m := w.message; m != nil && affected(m.Partition) {
			p := &d.partitions[m.Partition]
			p.inFlight = append(p.inFlight, m.identity())
		}
	}
	d.more = true
	d.wakeFetcher()
}

// forget removes and returns the queued messages that match.
func (d *Dispatcher[R]) forget(match func(*Message[R]) bool) (removed []*Message[R]) {
	for key, before := range d.keys {
		var kept keyQueue[R]
		link := &kept.first
		for m := before.first; m != nil; m = m.next {
			if m.state == queued && match(m) {
				removed = append(removed, m)
				continue
			}
			*link, kept.last = m, m
			link = &m.next
		}
		*link = nil
		if kept.first == nil {
			delete(d.keys, key)
			continue
		}
		d.keys[key] = kept
		if kept.first != before.first {
			d.makeReady(kept.first)
		}
	}
	for _, m := range removed {
		m.state, m.next = forgotten, nil
		d.leaveReadAhead(m)
	}
	d.ready.removeForgotten()
	d.waiting.removeForgotten()
	d.wakeWorker()
	d.wakeFetcher()
	return removed
}

// messageHeap implements heap.Interface.
type messageHeap[R any] struct {
	items []*Message[R]
	less  func(x, y *Message[R]) bool
}

func (h *messageHeap[R]) Len() int           { return len(h.items) }
func (h *messageHeap[R]) Less(i, j int) bool { return h.less(h.items[i], h.items[j]) }
func (h *messageHeap[R]) Swap(i, j int)      { h.items[i], h.items[j] = h.items[j], h.items[i] }
func (h *messageHeap[R]) Push(m any)         { h.items = append(h.items, m.(*Message[R])) }

func (h *messageHeap[R]) Pop() any {
	last := len(h.items) - 1
	m := h.items[last]
	h.items = slices.Delete(h.items, last, last+1)
	return m
}

func (h *messageHeap[R]) removeForgotten() {
	h.items = slices.DeleteFunc(h.items, func(m *Message[R]) bool { return m.state == forgotten })
	sort.Sort(h) // a valid heap, in an order that no map has decided, so that a Chaos seed replays
}
