package bus

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// deliverTo returns what turns a stored event into a typed one, and calls the handler with it.
func deliverTo[T any](c *Client, about manifest.Subscription, handler func(context.Context, Event[T]) error) driver.Handler {
	if handler == nil {
		return driver.Handler{}
	}
	handler = wrap(c.bus.onEvent, c.name, handler)
	topic := about.Topic
	// Two versions may have one Go type, so with an upgrade the type does not tell that a payload is ready.
	upgrades := topic.Upgrades != nil
	return driver.Handler{Handle: func(ctx context.Context, e *driver.Event, attempt int) error {
		payload, ready := e.Payload.(*T)
		if !ready || upgrades {
			pointer, err := readPayload(&topic, e)
			if err != nil {
				return err
			}
			payload = pointer.(*T)
		}
		var event Event[T]
		event.fill(e, payload, topic.Name, attempt)
		return handler(ctx, event)
	}}
}

func deliverAllTo(c *Client, _ manifest.Subscription, handler func(context.Context, Event[any]) error) driver.Handler {
	if handler == nil {
		return driver.Handler{}
	}
	handler = wrap(c.bus.onEvent, c.name, handler)
	return driver.Handler{Handle: func(ctx context.Context, e *driver.Event, attempt int) error {
		topic := c.bus.newestVersion(e.Topic)
		if topic == nil {
			topic = new(NewTopic[json.RawMessage](e.Topic).describe())
		}
		pointer, err := readPayload(topic, e)
		if err != nil {
			return err
		}
		var event Event[any]
		event.fill(e, new(reflect.ValueOf(pointer).Elem().Interface()), topic.Name, attempt)
		return handler(ctx, event)
	}}
}

// readPayload decodes and upgrades the payload. Its failures are permanent, as another attempt would read the same.
func readPayload(topic *manifest.Topic, e *driver.Event) (any, error) {
	defer func() {
		if cause := recover(); cause != nil {
			// A new panic, unlike an error, gives the dead letter the stack of the first.
			panic(Permanent(fmt.Errorf("bus: decoding or upgrading a payload of %q for a handler of %q: %v", e.Topic, topic.Name, cause)))
		}
	}()
	pointer, err := topic.Read(e)
	if err != nil {
		return nil, Permanent(fmt.Errorf("bus: %w", err))
	}
	return pointer, nil
}
