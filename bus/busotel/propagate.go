package busotel

import (
	"context"

	"go.opentelemetry.io/otel/propagation"

	"github.com/plugbus/plugbus/bus"
)

const parentHeader, stateHeader = "traceparent", "tracestate"

// extract returns ctx with the trace context of the event's headers, if they have a valid one.
func extract(ctx context.Context, e *bus.Event[any]) context.Context {
	parent := e.Header(parentHeader)
	if parent == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, &carrier{parent, e.Header(stateHeader)})
}

// inject puts the trace context of ctx in the event's headers.
func inject(ctx context.Context, e *bus.Event[any]) {
	var c carrier
	propagation.TraceContext{}.Inject(ctx, &c)
	if c.parent != "" {
		*e = e.WithHeader(parentHeader, c.parent)
	}
	if c.state != "" {
		*e = e.WithHeader(stateHeader, c.state)
	}
}

// carrier holds the two W3C headers. A propagator moves its carrier to the heap,
// so one that held the event would cost several times as much.
type carrier struct{ parent, state string }

func (c *carrier) Keys() []string { return []string{parentHeader, stateHeader} }

func (c *carrier) Get(name string) string {
	switch name {
	case parentHeader:
		return c.parent
	case stateHeader:
		return c.state
	}
	return ""
}

func (c *carrier) Set(name, value string) {
	switch name {
	case parentHeader:
		c.parent = value
	case stateHeader:
		c.state = value
	}
}
