package dispatch

import (
	"container/heap"
	"time"
)

// The methods in this file need d.mu.

// take returns the oldest message that may start now, or nil.
func (d *Dispatcher[R]) take(now time.Time) *Message[R] {
	defer d.setRetryTimer()
	for d.waiting.Len() > 0 && !d.waiting.items[0].RetryAt.After(now) {
		heap.Push(&d.ready, heap.Pop(&d.waiting))
	}
	if d.paused || d.leased && !now.Before(d.leaseUntil) {
		return nil
	}
	for d.ready.Len() > 0 && d.mayStartAnother() {
		m := heap.Pop(&d.ready).(*Message[R])
		d.leaveReadAhead(m)
		switch {
		case m.RetryAt.After(now):
			d.schedule(m, now) // it failed before it was fetched
		case m.needsReload:
			d.reloadPartitionOf(m)
		default:
			return m
		}
	}
	return nil
}

func (d *Dispatcher[R]) mayStartAnother() bool {
	return d.options.RetryFreesWorker || d.running+d.waiting.Len() < d.options.Workers
}

// schedule lets the first message of a key run at its RetryAt.
func (d *Dispatcher[R]) schedule(m *Message[R], now time.Time) {
	if m.RetryAt.After(now) {
		heap.Push(&d.waiting, m)
	} else {
		heap.Push(&d.ready, m)
	}
}

func (d *Dispatcher[R]) reloadPartitionOf(m *Message[R]) {
	d.reload(func(partition int) bool { return partition == m.Partition })
}

func (d *Dispatcher[R]) wakeWorker() {
	if d.ready.Len() > 0 {
		d.work.Signal()
	}
}

// setRetryTimer has a worker woken when the soonest retry is due.
func (d *Dispatcher[R]) setRetryTimer() {
	var at time.Time
	if d.waiting.Len() > 0 && !d.stopped {
		at = d.waiting.items[0].RetryAt
	}
	if at.Equal(d.timerAt) {
		return
	}
	if !d.timerAt.IsZero() {
		d.stopTimer()
	}
	d.timerAt = at
	if at.IsZero() {
		return
	}
	d.stopTimer = d.options.Clock.AfterFunc(at.Sub(d.options.Clock.Now()), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if at.Equal(d.timerAt) {
			d.timerAt = time.Time{} // if the wall clock has gone back, the worker sets it again
		}
		d.work.Signal()
	})
}
