package main

import (
	"context"
	"slices"
	"sync"

	"tailscale.com/util/eventbus"
)

// tailscale is Tailscale's eventbus, read through channels. Its other form,
// SubscribeFunc, starts a goroutine for each delivery.
func tailscale() peer {
	return peer{name: "Tailscale", open: func(_ context.Context, s shape, handlers []handler) (system, error) {
		hub, topics := eventbus.New(), hundredTypedTopics()[:s.topics]
		var running sync.WaitGroup
		for i, name := range numbered("subscriber-", len(handlers)) {
			client := hub.Client(name)
			for _, t := range s.topicsOf(i) {
				running.Go(topics[t].subscribe(client, handlers[i]))
			}
		}
		source := hub.Client("publisher")
		var publishers []func(order)
		for _, topic := range topics {
			publishers = append(publishers, topic.publisher(source))
		}
		return system{
			publish: func(topic int, o order) error {
				publishers[topic](o)
				return nil
			},
			close: func() error {
				hub.Close()
				running.Wait()
				return nil
			},
		}, nil
	}}
}

// typedTopic exists because this bus routes by Go type, so each topic needs its own.
type typedTopic interface {
	publisher(*eventbus.Client) func(order)
	subscribe(*eventbus.Client, handler) (receive func())
}

// tagged is an order whose type differs with its two parameters.
type tagged[Tens, Ones any] order

func (tagged[Tens, Ones]) publisher(c *eventbus.Client) func(order) {
	p := eventbus.Publish[tagged[Tens, Ones]](c)
	return func(o order) { p.Publish(tagged[Tens, Ones](o)) }
}

func (tagged[Tens, Ones]) subscribe(c *eventbus.Client, handle handler) func() {
	s := eventbus.Subscribe[tagged[Tens, Ones]](c)
	return func() {
		for {
			select {
			case o := <-s.Events():
				handle(order(o))
			case <-s.Done():
				return
			}
		}
	}
}

func tenTypedTopics[T any]() []typedTopic {
	return []typedTopic{
		tagged[T, *[0]int]{}, tagged[T, *[1]int]{}, tagged[T, *[2]int]{}, tagged[T, *[3]int]{}, tagged[T, *[4]int]{},
		tagged[T, *[5]int]{}, tagged[T, *[6]int]{}, tagged[T, *[7]int]{}, tagged[T, *[8]int]{}, tagged[T, *[9]int]{},
	}
}

func hundredTypedTopics() []typedTopic {
	return slices.Concat(
		tenTypedTopics[*[0]int](), tenTypedTopics[*[1]int](), tenTypedTopics[*[2]int](), tenTypedTopics[*[3]int](), tenTypedTopics[*[4]int](),
		tenTypedTopics[*[5]int](), tenTypedTopics[*[6]int](), tenTypedTopics[*[7]int](), tenTypedTopics[*[8]int](), tenTypedTopics[*[9]int](),
	)
}
