package console

import (
	"reflect"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

// record is a publication, or an attempt if it has an outcome.
type record struct {
	event driver.Event
	attempt
}

type attempt struct {
	client      string
	number      int
	start, end  time.Time
	outcome     observe.Outcome
	text, stack string
}

// packed is a record as the history keeps it. The bus writes one under a lock for
// each publication and attempt, so it fills just two cache lines. It copies from
// the event, because a pointer to that would keep the payload alive.
type packed struct {
	origin   *driver.Origin
	id       driver.ID
	key      string
	unixNano int64
	chain    *driver.Chain

	// A publication has these, if its content is kept.
	payload any
	extra   *driver.Extra

	// An attempt has these.
	client     string
	start, end int64   // as UnixNano
	failed     *failed // nil if the event was handled
	number     int32

	size int32 // what counts against maxHistoryBytes
}

// failed is how an attempt went wrong.
type failed struct {
	outcome     observe.Outcome
	text, stack string
}

// setEvent copies the event without its content.
func (p *packed) setEvent(e *driver.Event) {
	p.origin, p.id, p.key, p.unixNano = e.Origin, e.ID, e.Key, e.UnixNano
	p.size = int32(len(e.Key))
	if e.Chain != nil {
		p.chain = new(*e.Chain) // the original shares the payload's allocation
	}
}

// setContent adds the payload and the headers, unless they are too large.
func (p *packed) setContent(e *driver.Event) {
	room := budget(maxContentBytes)
	room.weigh(reflect.ValueOf(e.Payload), 0)
	if e.Extra != nil {
		room -= budget(cap(e.Data) + len(e.IdempotencyKey))
		for name, value := range e.Headers {
			room -= budget(len(name) + len(value))
		}
	}
	if room >= 0 {
		p.payload, p.extra = e.Payload, e.Extra
		p.size += int32(maxContentBytes - room)
	}
}

func (p *packed) setAttempt(a *observe.Attempt) {
	p.client, p.number = a.Client, int32(a.Number)
	p.start, p.end = a.Start.UnixNano(), a.End.UnixNano()
	if a.Outcome != observe.Handled {
		p.failed = &failed{a.Outcome, a.Failure.Text, a.Failure.Stack}
		p.size += int32(len(a.Failure.Text) + len(a.Failure.Stack))
	}
}

func (p *packed) unpack() record {
	r := record{event: driver.Event{
		Origin: p.origin, ID: p.id, Key: p.key, UnixNano: p.unixNano, Chain: p.chain, Payload: p.payload, Extra: p.extra,
	}}
	if p.client == "" {
		return r
	}
	r.attempt = attempt{client: p.client, number: int(p.number), start: time.Unix(0, p.start), end: time.Unix(0, p.end), outcome: observe.Handled}
	if p.failed != nil {
		r.outcome, r.text, r.stack = p.failed.outcome, p.failed.text, p.failed.stack
	}
	return r
}
