package busotel

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/propagation"

	"github.com/plugbus/plugbus/bus"
)

// askEvery is how often a sampler that has always followed unsampled parents is still asked about one.
const askEvery = 32

// sampling is what the sampler has done with one subscription's attempts whose publish was not sampled.
//
// Nearly all samplers follow the parent, and starting a span only to hear that is much of telemetry's
// cost. The API does not tell which sampler there is, so this finds out by asking it now and then.
type sampling struct {
	attempts  atomic.Uint32
	overrules atomic.Bool // it has recorded one, so it is asked about all
}

// skips reports whether the attempt needs no span of its own.
func (s *sampling) skips(e *bus.Event[any]) bool {
	return hasUnsampledParent(e) && !s.overrules.Load() && s.attempts.Add(1)%askEvery != 1
}

// recordDecision follows the start of an attempt's span.
func (s *sampling) recordDecision(e *bus.Event[any], recording bool) {
	if recording && hasUnsampledParent(e) {
		s.overrules.Store(true)
	}
}

// hasUnsampledParent looks at the flags, which end a traceparent. Their lowest bit means sampled, and the next a random ID.
func hasUnsampledParent(e *bus.Event[any]) bool {
	parent := e.Header(parentHeader)
	return strings.HasSuffix(parent, "-00") || strings.HasSuffix(parent, "-02")
}

// unsampledContext has an event's trace context, which it parses only if the handler looks for a value.
type unsampledContext struct {
	context.Context
	headers carrier
	once    sync.Once
	parsed  context.Context
}

func newUnsampledContext(ctx context.Context, e *bus.Event[any]) context.Context {
	return &unsampledContext{Context: ctx, headers: carrier{e.Header(parentHeader), e.Header(stateHeader)}}
}

func (c *unsampledContext) Value(key any) any {
	c.once.Do(func() { c.parsed = propagation.TraceContext{}.Extract(c.Context, &c.headers) })
	return c.parsed.Value(key)
}
