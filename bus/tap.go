package bus

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

// taps are the observers of a bus, such as the console. Without any, an event
// costs one look at a nil pointer.
type taps struct {
	mu   sync.Mutex                          // makes changes take turns
	list atomic.Pointer[[]*observe.Observer] // replaced, never changed; nil when empty
}

func (t *taps) add(tap observe.Observer) (remove func()) {
	t.change(func(list []*observe.Observer) []*observe.Observer { return append(list, &tap) })
	return func() {
		t.change(func(list []*observe.Observer) []*observe.Observer {
			return slices.DeleteFunc(list, func(other *observe.Observer) bool { return other == &tap })
		})
	}
}

func (t *taps) change(edit func([]*observe.Observer) []*observe.Observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if list := edit(slices.Clone(t.all())); len(list) > 0 {
		t.list.Store(&list)
	} else {
		t.list.Store(nil)
	}
}

func (t *taps) any() bool { return t.list.Load() != nil }

func (t *taps) all() []*observe.Observer {
	if list := t.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (t *taps) released(events ...*driver.Event) {
	for _, tap := range t.all() {
		for _, e := range events {
			if e.Extra == nil || !e.Repeat {
				(*tap).Released(e)
			}
		}
	}
}

// report tells the taps how the worker's attempt ended, if they saw it begin.
func (w *worker) report(outcome observe.Outcome, failure driver.Failure) {
	if w.began.IsZero() {
		return
	}
	b := w.client.bus
	a := observe.Attempt{
		Client: w.client.name, Event: w.delivery.Event, Number: w.delivery.Attempt,
		Start: w.began, End: b.traits.Now(), Outcome: outcome, Failure: failure,
	}
	w.began = time.Time{}
	for _, tap := range b.taps.all() {
		(*tap).Attempted(a)
	}
}
