package bus

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

// observers, such as the console, watch a bus. Without any, they cost
// an event one check for nil.
type observers struct {
	mu   sync.Mutex                          // guards changes of the list
	list atomic.Pointer[[]*observe.Observer] // replaced, never changed; nil when empty
}

func (o *observers) add(observer observe.Observer) (remove func()) {
	o.change(func(list []*observe.Observer) []*observe.Observer { return append(list, &observer) })
	return func() {
		o.change(func(list []*observe.Observer) []*observe.Observer {
			return slices.DeleteFunc(list, func(other *observe.Observer) bool { return other == &observer })
		})
	}
}

func (o *observers) change(edit func([]*observe.Observer) []*observe.Observer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if list := edit(slices.Clone(o.all())); len(list) > 0 {
		o.list.Store(&list)
	} else {
		o.list.Store(nil)
	}
}

func (o *observers) any() bool { return o.list.Load() != nil }

func (o *observers) all() []*observe.Observer {
	if list := o.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (o *observers) released(at int64, events ...*driver.Event) {
	for _, observer := range o.all() {
		for _, e := range events {
			if e.Extra == nil || !e.Repeat && !e.Cancels() {
				(*observer).Released(e, at)
			}
		}
	}
}

// reportStaged tells the observers that a handler's or a transaction's events are released.
func (b *Bus) reportStaged(events ...*driver.Event) {
	if len(events) > 0 && b.observers.any() {
		b.observers.released(b.unixNano(), events...)
	}
}

// report tells the observers how the worker's attempt ended, if they saw it begin.
func (w *worker) report(outcome observe.Outcome, failure driver.Failure) {
	if w.began.IsZero() {
		return
	}
	b := w.client.bus
	end := max(b.unixNano(), w.began.UnixNano()) // the clock may have been set back
	a := observe.Attempt{
		Client: w.client.name, Event: w.delivery.Event, Number: w.delivery.Attempt,
		Start: w.began, End: time.Unix(0, end), Outcome: outcome, Failure: failure,
	}
	w.began = time.Time{}
	for _, observer := range b.observers.all() {
		(*observer).Attempted(a)
	}
}
