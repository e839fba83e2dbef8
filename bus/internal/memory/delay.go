package memory

import (
	"container/heap"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// maxDelayed bounds delayed events on topics whose subscribers, if any, do not.
const maxDelayed = 1 << 20

// delayed is the events that are not yet due. Each has capacity reserved.
type delayed struct {
	events byDue
	added  uint64
	cancel func() bool // stops the timer for the first; nil if none was set
}

func (s *Store) enqueueOrDelay(r *route, e *driver.Event) {
	if !e.Delayed() {
		s.enqueue(e)
		return
	}
	r.reserve()
	s.delayed.added++
	heap.Push(&s.delayed.events, delayedEvent{e, s.delayed.added})
	if s.delayed.events[0].Event == e {
		s.releaseDue()
	}
}

// releaseDue queues the events whose time has come, and sets the timer for the next.
func (s *Store) releaseDue() {
	d, clock := &s.delayed, s.options.Clock
	d.stopTimer()
	for len(d.events) > 0 && !s.closed {
		e := d.events[0].Event
		if wait := e.Due.Sub(clock.Now()); wait > 0 {
			d.cancel = clock.AfterFunc(wait, func() {
				s.lock()
				defer s.mu.Unlock()
				s.releaseDue()
			})
			return
		}
		heap.Pop(&d.events)
		s.routeOf(e).unreserve()
		s.enqueue(e)
	}
}

func (d *delayed) stopTimer() {
	if d.cancel != nil {
		d.cancel()
	}
}

type delayedEvent struct {
	*driver.Event
	number uint64 // keeps events that are due together in order
}

// byDue implements heap.Interface.
type byDue []delayedEvent

func (h *byDue) Len() int      { return len(*h) }
func (h *byDue) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *byDue) Push(e any)    { *h = append(*h, e.(delayedEvent)) }

func (h *byDue) Less(i, j int) bool {
	x, y := (*h)[i], (*h)[j]
	return x.Due.Before(y.Due) || x.Due.Equal(y.Due) && x.number < y.number
}

func (h *byDue) Pop() any {
	last := len(*h) - 1
	(*h)[last] = delayedEvent{}
	*h = (*h)[:last]
	if last == 0 {
		*h = nil
	}
	return nil
}
