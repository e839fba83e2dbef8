package dispatch

import (
	"context"
	"time"
)

// A refetch gets one message of a key at first, as that may fail again, and then more each time.
const refetchGrowth, maxRefetch = 8, 512

// parked is a run of one key's messages that are left in the store. A placeholder
// stands for them in the key's queue, so that they keep their place at 8 bytes each.
type parked struct {
	seqs    []int64
	largest int // the Size of the largest
	batch   int // how many the next refetch asks for
}

func (m *Message[R]) isPlaceholder() bool { return m.parked != nil }

// The methods in this file need d.mu.

// parkBehindRetry parks what follows a message that has to wait, and returns what is
// to wait: the message, or a placeholder if the waiting ones take too much memory.
func (d *Dispatcher[R]) parkBehindRetry(first *Message[R]) *Message[R] {
	if d.options.Refetch == nil {
		return first
	}
	d.keepBatch(first)
	d.stall(first)
	if !first.RetryAt.After(d.options.Clock.Now()) {
		return first
	}
	d.uncount(first)
	if !d.inWaiting.reaches(d.options.ReadAhead) {
		d.count(first, &d.inWaiting)
		return first
	}
	placeholder := d.park(nil, first)
	placeholder.RetryAt, placeholder.stalled = first.RetryAt, true
	q := d.keys[first.OrderKey]
	if q.last == first {
		q.last = placeholder
	}
	placeholder.next, q.first = first.next, placeholder
	d.keys[first.OrderKey] = q
	return placeholder
}

// keepBatch keeps the rest of a batch that has had RetryAfter from being parked, as far as
// the limit for waiting messages allows. Refetched bit by bit, it would not come again together.
func (d *Dispatcher[R]) keepBatch(first *Message[R]) {
	if first.Attempts > 0 || !first.isBatched() {
		return
	}
	m := first.next
	for range first.Subscription.GroupSize() - 1 {
		if m == nil || m.state != queued || m.Subscription != first.Subscription || d.inWaiting.reaches(d.options.ReadAhead) {
			return
		}
		d.uncount(m)
		d.count(m, &d.inWaiting)
		m = m.next
	}
}

// parkBehindSlowAttempts makes space in a full read-ahead, so that idle workers get other keys.
func (d *Dispatcher[R]) parkBehindSlowAttempts(now time.Time) {
	if d.ready.Len() > 0 || !d.hasFreeWorker() {
		return
	}
	for _, w := range d.workers {
		for _, m := range w.messages {
			if now.Sub(w.began) >= slowAttempt && d.keys[m.OrderKey].first == m {
				d.stall(m)
			}
		}
	}
}

// stall parks the messages behind the first of a key, and those that come until it leaves.
func (d *Dispatcher[R]) stall(first *Message[R]) {
	if first.stalled {
		return
	}
	first.stalled = true
	last := first
	for m := first.next; m != nil; m = m.next {
		kept := m
		inGroup := m.state == running || m.countedIn == &d.inWaiting
		if !m.isPlaceholder() && !inGroup {
			kept = d.park(last, m)
		}
		if kept != last {
			kept.next = m.next
			last.next, last = kept, kept
		}
	}
	last.next = nil
	d.keys[first.OrderKey] = keyQueue[R]{first, last}
	d.wakeFetcher()
}

// park leaves a message to the store, and returns its placeholder: the one before it, or else a new one.
func (d *Dispatcher[R]) park(before, m *Message[R]) (placeholder *Message[R]) {
	placeholder = before
	if before == nil || !before.isPlaceholder() {
		placeholder = &Message[R]{Partition: m.Partition, OrderKey: m.OrderKey, parked: &parked{batch: 1}}
	}
	p := placeholder.parked
	p.seqs, p.largest = append(p.seqs, m.Seq), max(p.largest, m.Size)
	m.state = forgotten
	d.uncount(m)
	return placeholder
}

// refetchSoon has the start of a placeholder fetched, now that it is first of its key and due.
func (d *Dispatcher[R]) refetchSoon(placeholder *Message[R]) {
	d.toRefetch = append(d.toRefetch, placeholder)
	d.wakeFetcher()
}

// refetch makes one call of Options.Refetch, during which it gives up d.mu.
func (d *Dispatcher[R]) refetch(ctx context.Context) error {
	placeholders, seqs := d.beginRefetch()
	d.fetching = true
	d.mu.Unlock()
	messages, err := d.options.Refetch(ctx, seqs)
	d.mu.Lock()
	d.fetching = false

	found := map[int64]*Message[R]{}
	for _, m := range messages {
		found[m.Seq] = m
	}
	for _, placeholder := range placeholders {
		switch {
		case placeholder.isForgotten():
		case err != nil:
			d.toRefetch = append(d.toRefetch, placeholder)
		default:
			d.unpark(placeholder, found)
		}
	}
	d.wakeWorker()
	return err
}

// beginRefetch takes as many placeholders as fit one call, and cuts their batches to size.
func (d *Dispatcher[R]) beginRefetch() (placeholders []*Message[R], seqs []int64) {
	bytesLeft := d.options.ReadAhead.Bytes
	for len(d.toRefetch) > 0 && len(seqs) < maxRefetch && bytesLeft > 0 {
		placeholder := d.toRefetch[0]
		d.toRefetch[0], d.toRefetch = nil, d.toRefetch[1:]
		p := placeholder.parked
		p.batch = min(p.batch, len(p.seqs), maxRefetch-len(seqs), 1+bytesLeft/max(p.largest, 1))
		bytesLeft -= p.batch * p.largest
		placeholders, seqs = append(placeholders, placeholder), append(seqs, p.seqs[:p.batch]...)
	}
	return placeholders, seqs
}

// unpark puts the refetched messages in front of their placeholder. Those that the store no longer has are skipped.
func (d *Dispatcher[R]) unpark(placeholder *Message[R], found map[int64]*Message[R]) {
	p, q := placeholder.parked, d.keys[placeholder.OrderKey]
	asked := p.seqs[:p.batch]
	p.seqs, p.batch = p.seqs[p.batch:], p.batch*refetchGrowth
	placeholder.RetryAt, placeholder.stalled = time.Time{}, false

	var head keyQueue[R]
	for _, seq := range asked {
		if m := found[seq]; m != nil {
			d.prepare(m)
			head.push(m)
		}
	}
	rest := placeholder
	if len(p.seqs) == 0 {
		rest = placeholder.next
	}
	if rest != nil {
		head.push(rest)
		head.last = q.last
	}
	d.setQueue(placeholder.OrderKey, head)
}
