package main

import (
	"context"
	"errors"

	"github.com/plugbus/plugbus/bus"
)

// wiring is how a benchmark departs from a bus with default options.
type wiring struct {
	options bus.Options
	client  bus.ClientOptions
	// key, if set, puts all events on one topic with this key.
	key func(order) string
}

func plugbus() peer { return peer{name: "plugbus", open: wiring{}.open} }

func (w wiring) open(ctx context.Context, s shape, handlers []handler) (system, error) {
	b, sys, err := w.build(ctx, s, handlers)
	if err != nil {
		return system{}, err
	}
	if err := b.Start(ctx); err != nil {
		return system{}, errors.Join(err, sys.close())
	}
	return sys, nil
}

// build returns a bus that has not started, with a client for each handler.
func (w wiring) build(ctx context.Context, s shape, handlers []handler) (*bus.Bus, system, error) {
	b, err := bus.New(w.options)
	if err != nil {
		return nil, system{}, err
	}
	var topics []bus.Topic[order]
	if w.key != nil {
		s.topics, topics = 1, append(topics, bus.NewTopic[order]("orders").KeyedBy(w.key))
	} else {
		for _, name := range numbered("topic-", s.topics) {
			topics = append(topics, bus.NewTopic[order](name))
		}
	}

	for i, name := range numbered("subscriber-", len(handlers)) {
		client, err := b.NewClient(name, w.client)
		if err != nil {
			return nil, system{}, err
		}
		handle := handlers[i]
		for _, t := range s.topicsOf(i) {
			if _, err := bus.Subscribe(ctx, client, topics[t], func(_ context.Context, e bus.Event[order]) error {
				handle(e.Payload)
				return nil
			}); err != nil {
				return nil, system{}, err
			}
		}
	}

	source, err := b.NewClient("publisher", bus.ClientOptions{})
	if err != nil {
		return nil, system{}, err
	}
	publishers := make([]*bus.Publisher[order], len(topics))
	for t, topic := range topics {
		if publishers[t], err = bus.NewPublisher(source, topic); err != nil {
			return nil, system{}, err
		}
	}
	sys := system{
		publish: func(topic int, o order) error { return publishers[topic].Publish(ctx, o) },
		close:   func() error { return b.Stop(ctx) },
	}
	if w.key != nil {
		sys.publish = func(_ int, o order) error { return publishers[0].Publish(ctx, o) }
	}
	return b, sys, nil
}
