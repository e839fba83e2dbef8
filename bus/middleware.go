package bus

import (
	"context"
	"fmt"
	"reflect"
	"slices"
)

// Handler is the step that middleware wraps. The payload has its topic's type.
type Handler func(context.Context, Event[any]) error

// Middleware wraps publishing, handling or both. Each function is called once
// for each publisher or subscription, with its client's name, and may be nil.
//
// What a wrapper passes to next takes effect, except that Publish ignores a
// changed Topic or Source. It must derive the context from the one it was given,
// which carries the transaction or attempt. A handler's panic passes through it.
type Middleware struct {
	// Publish wraps each call of Publish. The event may still be held when next returns.
	Publish func(client string, next Handler) Handler
	// Handle wraps each attempt.
	Handle func(client string, next Handler) Handler
}

type wrapper = func(client string, next Handler) Handler

// splitMiddleware sorts middleware by what it wraps.
func splitMiddleware(all []Middleware) (publish, handle []wrapper) {
	for _, m := range all {
		if m.Publish != nil {
			publish = append(publish, m.Publish)
		}
		if m.Handle != nil {
			handle = append(handle, m.Handle)
		}
	}
	return publish, handle
}

// wrap puts the wrappers around inner, the first outermost. With none it
// returns inner, so that only users of middleware pay for boxing payloads.
func wrap[T any](wrappers []wrapper, client string, inner func(context.Context, Event[T]) error) func(context.Context, Event[T]) error {
	if len(wrappers) == 0 {
		return inner
	}
	next := Handler(func(ctx context.Context, e Event[any]) error {
		payload, ok := e.Payload.(T)
		if want := reflect.TypeFor[T](); !ok && (e.Payload != nil || want.Kind() != reflect.Interface) {
			return Permanent(fmt.Errorf("bus: middleware gave topic %q a payload of type %T; it must stay %v", e.Topic, e.Payload, want))
		}
		return inner(ctx, withPayload(e, payload))
	})
	for _, w := range slices.Backward(wrappers) {
		next = w(client, next)
	}
	return func(ctx context.Context, e Event[T]) error {
		return next(ctx, withPayload[T, any](e, e.Payload))
	}
}
