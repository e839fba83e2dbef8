package main

import (
	"context"
	"sync"

	"github.com/cskr/pubsub/v2"
)

// cskr is cskr/pubsub with integer topics, its cheapest kind, and the Pub that drops nothing.
func cskr() peer {
	return peer{name: "cskr", open: func(_ context.Context, s shape, handlers []handler) (system, error) {
		hub := pubsub.New[int, order](buffer)
		var running sync.WaitGroup
		for i, handle := range handlers {
			queue := hub.Sub(s.topicsOf(i)...)
			running.Go(func() {
				for o := range queue {
					handle(o)
				}
			})
		}
		return system{
			publish: func(topic int, o order) error {
				hub.Pub(o, topic)
				return nil
			},
			close: func() error {
				hub.Shutdown()
				running.Wait()
				return nil
			},
		}, nil
	}}
}
