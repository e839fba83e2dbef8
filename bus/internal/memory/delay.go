package memory

import (
	"container/heap"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// maxDelayed bounds delayed events on topics whose subscribers, if any, do not.
const maxDelayed = 1 << 20

// delayed is the events that are not yet due. They count as held.
type delayed struct {
	events byDue
	added  uint64
	timer  *time.Timer
}

func (s *Store) delay(r *route, e *driver.Event) {
	r.hold(1)
	s.delayed.added++
	heap.Push(&s.delayed.events, delayedEvent{e, s.delayed.added})
	if s.delayed.events[0].Event == e {
		s.releaseDue()
	}
}

// releaseDue queues the events whose time has come, and sets the timer for the next.
func (s *Store) releaseDue() {
	d := &s.delayed
	for d.stop(); len(d.events) > 0 && !s.closed; {
		e := d.events[0].Event
		if wait := time.Until(e.Due); wait > 0 {
			d.timer = time.AfterFunc(wait, func() {
				s.lock()
				defer s.mu.Unlock()
				s.releaseDue()
			})
			return
		}
		heap.Pop(&d.events)
		s.routeOf(e).hold(-1)
		s.enqueue(e)
	}
}

func (d *delayed) stop() {
	if d.timer != nil {
		d.timer.Stop()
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
	if *h = (*h)[:last]; last == 0 {
		*h = nil
	}
	return nil
}
