package bus

import (
	"maps"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Event is a payload and what the bus knows about it. Tests may write one as a literal.
type Event[T any] struct {
	Payload     T
	ID          ID
	Topic       string
	Key         string
	Source      string // the client that published it
	PublishedAt time.Time
	Cause       ID  // the event whose handler published this one, or zero
	Flow        ID  // the first event of that chain, which may be this one
	Attempt     int // from 1

	extra *driver.Extra
}

// Header returns the value of the header with exactly that name, or "".
func (e Event[T]) Header(name string) string {
	if e.extra == nil {
		return ""
	}
	return e.extra.Headers[name]
}

// WithHeader returns a copy of the event with one header set. It is for
// [Middleware] and tests; publishers use the option [WithHeader].
func (e Event[T]) WithHeader(name, value string) Event[T] {
	var extra driver.Extra
	if e.extra != nil {
		extra = *e.extra
		extra.Headers = maps.Clone(extra.Headers)
	}
	setHeader(&extra, name, value)
	e.extra = &extra
	return e
}

func setHeader(extra *driver.Extra, name, value string) {
	if extra.Headers == nil {
		extra.Headers = map[string]string{}
	}
	extra.Headers[name] = value
}

// fill sets e from a stored event. It works in place, as an Event is dear to copy.
func (e *Event[T]) fill(stored *driver.Event, payload *T, topic string, attempt int) {
	e.Payload, e.ID, e.Flow = *payload, ID(stored.ID), ID(stored.ID)
	e.Topic, e.Key, e.Source = topic, stored.Key, stored.Source
	e.PublishedAt, e.Attempt, e.extra = stored.PublishedAt(), attempt, stored.Extra
	if chain := stored.Chain; chain != nil {
		e.Cause, e.Flow = ID(chain.Cause), ID(chain.Flow)
	}
}

// withPayload returns e with a payload of another type.
func withPayload[From, To any](e Event[From], payload To) Event[To] {
	return Event[To]{
		Payload: payload, ID: e.ID, Topic: e.Topic, Key: e.Key, Source: e.Source,
		PublishedAt: e.PublishedAt, Cause: e.Cause, Flow: e.Flow, Attempt: e.Attempt, extra: e.extra,
	}
}
