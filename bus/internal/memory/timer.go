package memory

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// maxTimers is the only bound on timers, as they take no capacity.
const maxTimers = 1 << 22

// timers finds the delayed events that have a name.
type timers struct {
	byName   map[timerName]*delayedEvent
	bySource map[string]int
}

// timerName is the same for all versions of a topic.
type timerName struct{ topic, name string }

func timerNameOf(e *driver.Event) timerName { return timerName{e.FirstTopic, e.Timer.Name} }

// checkLimit always lets a timer move.
func (t *timers) checkLimit(e *driver.Event) error {
	if len(t.byName) >= maxTimers && t.byName[timerNameOf(e)] == nil {
		return fmt.Errorf("%w: memory holds %d timers at most; use a durable store", driver.ErrFull, maxTimers)
	}
	return nil
}

// add passes over an event without a name, and so does remove.
func (t *timers) add(e *delayedEvent) {
	if !e.ChangesTimer() {
		return
	}
	if t.byName == nil {
		t.byName, t.bySource = map[timerName]*delayedEvent{}, map[string]int{}
	}
	t.byName[timerNameOf(e.Event)] = e
	t.bySource[e.Source]++
}

func (t *timers) remove(e *delayedEvent) {
	if !e.ChangesTimer() {
		return
	}
	delete(t.byName, timerNameOf(e.Event))
	t.bySource[e.Source]--
	if len(t.byName) == 0 {
		*t = timers{} // a map never shrinks
	}
}

// withdrawTimer removes the pending event that e replaces or cancels, if there is one.
func (s *Store) withdrawTimer(e *driver.Event) {
	pending := s.delayed.timers.byName[timerNameOf(e)]
	if pending == nil {
		return
	}
	s.removeDelayed(pending)
	if s.options.Manual {
		s.withdrawn[pending.Event] = true
	}
}

// Timers implements driver.Admin.
func (s *Store) Timers(context.Context) map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.delayed.timers.bySource)
}

// NextTimers implements driver.Admin. The heap's order spares it the events that fall due after those it has found.
func (s *Store) NextTimers(_ context.Context, source string, limit int) ([]*driver.Event, error) {
	s.lock()
	defer s.mu.Unlock()
	pending := len(s.delayed.timers.byName)
	if source != "" {
		pending = s.delayed.timers.bySource[source]
	}
	limit = min(limit, pending)
	if limit == 0 {
		return nil, nil
	}

	var first []*delayedEvent // in order
	var visit func(index int)
	visit = func(index int) {
		if index >= len(s.delayed.events) {
			return
		}
		e := s.delayed.events[index]
		if len(first) == limit && first[limit-1].before(e) {
			return
		}
		if e.ChangesTimer() && (source == "" || e.Source == source) {
			at := sort.Search(len(first), func(i int) bool { return e.before(first[i]) })
			first = slices.Insert(first, at, e)
			first = first[:min(len(first), limit)]
		}
		visit(2*index + 1)
		visit(2*index + 2)
	}
	visit(0)

	events := make([]*driver.Event, len(first))
	for i, e := range first {
		events[i] = e.Event
	}
	return events, nil
}
