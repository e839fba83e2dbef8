package dispatch

import (
	"container/heap"
	"slices"
)

// keyQueue is the messages of one key, linked in order. The dispatcher keeps no empty one.
type keyQueue[R any] struct{ first, last *Message[R] }

func (q *keyQueue[R]) push(m *Message[R]) {
	if q.first == nil {
		q.first = m
	} else {
		q.last.next = m
	}
	q.last = m
}

// Reload tells the dispatcher that what it has fetched of these partitions, or
// of all if none is given, is out of date or no longer this process's. Running
// attempts finish, and no other starts until it has been fetched again.
func (d *Dispatcher[R]) Reload(partitions ...int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.invalidations++
	affected := func(p int) bool { return len(partitions) == 0 || slices.Contains(partitions, p) }
	for m := range d.runningMessages {
		if affected(m.Partition) {
			m.needsReload = true
		}
	}
	d.reload(affected)
}

// Deleted tells the dispatcher that the store no longer has the message. Unless
// it has been handled, or the attempt under way succeeds, it counts as dropped.
func (d *Dispatcher[R]) Deleted(m *Message[R]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.invalidations++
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
	d.invalidations++
	if m.state == running {
		m.state = done
		d.options.Dropped(1)
	}
}

// DeleteFunc is Deleted for each message that matches. It returns those that were not running.
func (d *Dispatcher[R]) DeleteFunc(match func(*Message[R]) bool) (removed []*Message[R]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.invalidations++
	for m := range d.runningMessages {
		if match(m) {
			m.deleted = true
		}
	}
	removed = d.forget(match)
	for _, m := range removed {
		m.deleted = true
		d.countIfDropped(m)
	}
	return removed
}

// Withdraw takes out the messages that match, as the store has dealt with them, and returns
// those that were not running. A running one leaves after its attempt, whatever the outcome.
func (d *Dispatcher[R]) Withdraw(match func(*Message[R]) bool) (removed []*Message[R]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.invalidations++
	for m := range d.runningMessages {
		if match(m) {
			m.state = done
			d.breaker.endProbe(m.Seq)
		}
	}
	return d.forget(match)
}

// RetryNow ends the wait of the messages that match. It is for a store that cannot reload.
func (d *Dispatcher[R]) RetryNow(match func(*Message[R]) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.options.Clock.Now()
	for _, m := range d.waiting.items {
		if match(m) {
			m.RetryAt = earlier(m.RetryAt, now)
		}
	}
	heap.Init(&d.waiting)
	for m := range d.runningMessages {
		if match(m) { // its wait may be settled, and not yet begun
			m.RetryAt = earlier(m.RetryAt, now)
		}
	}
	d.wakeWorker()
}

// The methods below need d.mu.

// runningMessages yields the messages that workers have.
func (d *Dispatcher[R]) runningMessages(yield func(*Message[R]) bool) {
	for _, w := range d.workers {
		for _, m := range w.messages {
			if !yield(m) {
				return
			}
		}
	}
}

func (d *Dispatcher[R]) countIfDropped(m *Message[R]) {
	if m.deleted && m.state == forgotten {
		m.state = done
		d.options.Dropped(1)
	}
}

func (d *Dispatcher[R]) enqueue(m *Message[R]) {
	q, known := d.keys[m.OrderKey]
	if !known {
		d.setQueue(m.OrderKey, keyQueue[R]{m, m})
		return
	}
	if q.first.stalled || q.last.isPlaceholder() {
		m = d.park(q.last, m)
	}
	if m != q.last {
		q.push(m)
		d.keys[m.OrderKey] = q
		d.noteFollower(m.OrderKey)
	}
}

// dequeue removes the first message of a key, and lets the next one run.
func (d *Dispatcher[R]) dequeue(first *Message[R]) {
	rest := keyQueue[R]{first: first.next}
	if rest.first != nil {
		rest.last = d.keys[first.OrderKey].last
	}
	first.next = nil
	d.setQueue(first.OrderKey, rest)
}

// setQueue gives a key a queue with a new first message, or an empty one.
func (d *Dispatcher[R]) setQueue(key string, q keyQueue[R]) {
	if q.first == nil {
		delete(d.keys, key)
		return
	}
	d.keys[key] = q
	d.schedule(q.first)
}

// reload forgets the partitions' queued messages, and has them fetched again.
func (d *Dispatcher[R]) reload(affected func(partition int) bool) {
	d.forget(func(m *Message[R]) bool { return affected(m.Partition) })
	for i := range d.partitions {
		if affected(i) {
			d.partitions[i] = partition{rewind: true, inFlight: map[identity]bool{}}
		}
	}
	for m := range d.runningMessages {
		if affected(m.Partition) {
			d.partitions[m.Partition].inFlight[m.identity()] = true
		}
	}
	d.more = true
	d.wakeFetcher()
}

// forget removes and returns the queued messages that match.
func (d *Dispatcher[R]) forget(match func(*Message[R]) bool) (removed []*Message[R]) {
	for key, before := range d.keys {
		var kept keyQueue[R]
		var next *Message[R]
		for m := before.first; m != nil; m = next {
			next, m.next = m.next, nil
			if m.state == queued && match(m) {
				m.state = forgotten
				d.uncount(m)
				d.breaker.endProbe(m.Seq) // an operator may have given it up
				if m.owedAttempt {
					d.countIfDropped(m)
				}
				removed = append(removed, m)
			} else {
				kept.push(m)
			}
		}
		if kept.first == before.first {
			d.keys[key] = kept
		} else {
			d.setQueue(key, kept)
		}
	}
	for _, h := range []*messageHeap[R]{&d.ready, &d.waiting, &d.postponed, &d.suspects} {
		h.removeForgotten()
	}
	d.toRefetch = slices.DeleteFunc(d.toRefetch, (*Message[R]).isForgotten)
	d.wakeWorker()
	d.wakeFetcher()
	return removed
}
