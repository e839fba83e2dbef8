package bus

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Cancel removes the topic's pending event that was published with that [Timer] name, and
// returns nil if there is none. Like Publish, it takes effect when the work of its context
// succeeds, and in order with what that work publishes.
//
// An event that has fallen due by then may still arrive, once. So a handler of a timeout
// should check that the timeout still applies.
func (p *Publisher[T]) Cancel(ctx context.Context, name string) error {
	e := &driver.Event{Origin: p.origin, Extra: &driver.Extra{Timer: &driver.Timer{Name: name, Cancel: true}}}
	return p.bus.submit(ctx, scopeOf(ctx), e, nil)
}
