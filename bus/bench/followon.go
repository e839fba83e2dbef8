package main

import (
	"context"
	"errors"
	"time"

	"github.com/plugbus/plugbus/bus"
)

// followOn measures a chain of two events: a handler publishes the second.
func followOn(ctx context.Context, r *run) (*table, error) {
	took, err := r.race(ctx, fanOut(1), 200*time.Millisecond,
		peer{name: "plugbus", open: openBusChain}, peer{name: "channels", open: openChannelChain})
	if err != nil {
		return nil, err
	}
	t := newTable("A handler that publishes", "plugbus", "channels", "Speed over channels")
	t.add("Nanoseconds for each chain", took["plugbus"].String(), took["channels"].String(), times(took["channels"].over(took["plugbus"])))
	return t, nil
}

func openBusChain(ctx context.Context, s shape, handlers []handler) (system, error) {
	b, last, err := wiring{}.build(ctx, s, handlers)
	if err != nil {
		return system{}, err
	}
	middle, err := b.NewClient("middle", bus.ClientOptions{})
	if err != nil {
		return system{}, err
	}
	first := bus.NewTopic[order]("first")
	in, inErr := bus.NewPublisher(middle, first)
	out, outErr := bus.NewPublisher(middle, bus.NewTopic[order]("topic-0"))
	_, err = bus.Subscribe(ctx, middle, first, func(ctx context.Context, e bus.Event[order]) error {
		return out.Publish(ctx, e.Payload)
	})
	if err := errors.Join(inErr, outErr, err); err != nil {
		return system{}, err
	}
	return system{publish: func(_ int, o order) error { return in.Publish(ctx, o) }, close: last.close}, b.Start(ctx)
}

func openChannelChain(ctx context.Context, s shape, handlers []handler) (system, error) {
	last, err := channels().open(ctx, s, handlers)
	if err != nil {
		return system{}, err
	}
	first, err := channels().open(ctx, s, []handler{func(o order) {
		_ = last.publish(0, o) // a send on a channel cannot fail
	}})
	return first.onClose(last.close), err
}
