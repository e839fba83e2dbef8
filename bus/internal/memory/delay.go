package memory

import (
	"container/heap"
	"fmt"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// maxDelayed bounds delayed events on topics whose subscribers, if any, do not.
const maxDelayed = 1 << 20

// delayed is the events that are not yet due. Each has capacity reserved, unless it is a timer.
type delayed struct {
	events   byDue
	timers   timers
	added    uint64
	newFirst bool        // the alarm may be set for too late
	cancel   func() bool // stops the alarm for the first; nil if none was set
}

// checkLimit returns ErrFull if memory cannot hold the delayed event.
func (d *delayed) checkLimit(e *driver.Event) error {
	if e.ChangesTimer() {
		return d.timers.checkLimit(e)
	}
	if len(d.events)-len(d.timers.byName) >= maxDelayed {
		return fmt.Errorf("%w: memory holds %d delayed events at most; use a durable store", driver.ErrFull, maxDelayed)
	}
	return nil
}

func (s *Store) enqueueOrDelay(r *route, e *driver.Event) {
	if e.ChangesTimer() {
		s.withdrawTimer(e)
	}
	switch {
	case e.Cancels():
	case e.Delayed():
		s.delay(r, e)
	default:
		s.enqueue(e)
	}
}

func (s *Store) delay(r *route, e *driver.Event) {
	d := &s.delayed
	r.reserve(e)
	d.added++
	pending := &delayedEvent{Event: e, number: d.added}
	heap.Push(&d.events, pending)
	d.timers.add(pending)
	d.newFirst = d.newFirst || pending.index == 0
}

// updateAlarm follows enqueueOrDelay. It comes after all of a unit of work, which may yet cancel a timer that is due.
func (s *Store) updateAlarm() {
	if s.delayed.newFirst {
		s.releaseDue()
	}
}

// releaseDue queues the events whose time has come, and sets the alarm for the next.
func (s *Store) releaseDue() {
	d, clock := &s.delayed, s.options.Clock
	d.stopAlarm()
	d.newFirst = false
	for len(d.events) > 0 && !s.closed {
		first := d.events[0]
		if wait := first.Due.Sub(clock.Now()); wait > 0 {
			d.cancel = clock.AfterFunc(wait, func() {
				s.lock()
				defer s.mu.Unlock()
				s.releaseDue()
			})
			return
		}
		s.removeDelayed(first)
		s.enqueue(first.Event)
		if first.twice {
			s.enqueue(first.Event)
		}
	}
}

// removeDelayed leaves the alarm as it is. One that rings too early only sets the next.
func (s *Store) removeDelayed(pending *delayedEvent) {
	heap.Remove(&s.delayed.events, pending.index)
	s.delayed.timers.remove(pending)
	s.routeOf(pending.Event).unreserve(pending.Event)
}

func (d *delayed) stopAlarm() {
	if d.cancel != nil {
		d.cancel()
	}
}

// reportLoss returns an error that counts the events which end with the process, or nil.
func (d *delayed) reportLoss() error {
	var next *delayedEvent
	lost := 0
	for _, e := range d.events {
		if e.ChangesTimer() && e.Timer.Renewed {
			continue
		}
		lost++
		if next == nil || e.before(next) {
			next = e
		}
	}
	if next == nil {
		return nil
	}
	return fmt.Errorf("bus: %d delayed events were not yet due and are lost, the next on %q; a durable store would keep them", lost, next.Topic)
}

type delayedEvent struct {
	*driver.Event
	number uint64 // keeps events that are due together in order
	index  int    // in the heap
	twice  bool   // see Duplicate
}

func (e *delayedEvent) before(other *delayedEvent) bool {
	return e.Due.Before(other.Due) || e.Due.Equal(other.Due) && e.number < other.number
}

// byDue implements heap.Interface.
type byDue []*delayedEvent

func (h *byDue) Len() int           { return len(*h) }
func (h *byDue) Less(i, j int) bool { return (*h)[i].before((*h)[j]) }

func (h *byDue) Swap(i, j int) {
	(*h)[i], (*h)[j] = (*h)[j], (*h)[i]
	(*h)[i].index, (*h)[j].index = i, j
}

func (h *byDue) Push(added any) {
	e := added.(*delayedEvent)
	e.index = len(*h)
	*h = append(*h, e)
}

func (h *byDue) Pop() any {
	last := len(*h) - 1
	(*h)[last] = nil
	*h = (*h)[:last]
	if last == 0 {
		*h = nil
	}
	return nil
}
