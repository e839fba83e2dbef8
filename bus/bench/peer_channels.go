package main

import (
	"context"
	"sync"
)

// buffer is the capacity of each subscriber's channel, for every peer that has one.
const buffer = 1024

// channels is what a team writes for itself: a buffered channel and a goroutine
// for each subscriber. Its routes never change, so it needs no lock.
func channels() peer {
	return peer{name: "channels", open: func(_ context.Context, s shape, handlers []handler) (system, error) {
		var all []chan order
		routes := make([][]chan order, s.topics)
		var running sync.WaitGroup
		for i, handle := range handlers {
			queue := make(chan order, buffer)
			all = append(all, queue)
			for _, t := range s.topicsOf(i) {
				routes[t] = append(routes[t], queue)
			}
			running.Go(func() {
				for o := range queue {
					handle(o)
				}
			})
		}
		return system{
			publish: func(topic int, o order) error {
				for _, queue := range routes[topic] {
					queue <- o
				}
				return nil
			},
			close: func() error {
				for _, queue := range all {
					close(queue)
				}
				running.Wait()
				return nil
			},
		}, nil
	}}
}
