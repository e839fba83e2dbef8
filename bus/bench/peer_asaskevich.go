package main

import (
	"context"

	evbus "github.com/asaskevich/EventBus"
)

// asaskevich is asaskevich/EventBus in its one mode that keeps order and runs
// handlers off the publisher's goroutine.
func asaskevich() peer {
	return peer{name: "asaskevich", open: func(_ context.Context, s shape, handlers []handler) (system, error) {
		const serially = true
		hub, topics := evbus.New(), numbered("topic-", s.topics)
		for i, handle := range handlers {
			for _, t := range s.topicsOf(i) {
				if err := hub.SubscribeAsync(topics[t], handle, serially); err != nil {
					return system{}, err
				}
			}
		}
		return system{
			publish: func(topic int, o order) error {
				hub.Publish(topics[topic], o)
				return nil
			},
			close: func() error {
				hub.WaitAsync()
				return nil
			},
		}, nil
	}}
}
