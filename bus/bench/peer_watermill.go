package main

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
)

// watermillChannel is Watermill's gochannel, which keeps order only if Publish waits for the acknowledgements.
func watermillChannel() peer {
	return peer{name: "Watermill", open: func(ctx context.Context, s shape, handlers []handler) (system, error) {
		hub := gochannel.NewGoChannel(gochannel.Config{OutputChannelBuffer: buffer, BlockPublishUntilSubscriberAck: true}, nil)
		subscribers := make([]message.Subscriber, len(handlers))
		for i := range subscribers {
			subscribers[i] = hub
		}
		return openWatermill(ctx, s, handlers, hub, subscribers)
	}}
}

// openWatermill reads the subscribers' channels directly, and so spares Watermill the cost of its router.
func openWatermill(ctx context.Context, s shape, handlers []handler, publisher message.Publisher, subscribers []message.Subscriber) (system, error) {
	topics := numbered("topic_", s.topics)
	var running sync.WaitGroup
	closeAll := func() error {
		err := publisher.Close()
		for _, subscriber := range subscribers {
			err = errors.Join(err, subscriber.Close())
		}
		running.Wait()
		return err
	}
	for i, handle := range handlers {
		for _, t := range s.topicsOf(i) {
			messages, err := subscribers[i].Subscribe(ctx, topics[t])
			if err != nil {
				return system{}, errors.Join(err, closeAll())
			}
			running.Go(func() {
				for m := range messages {
					handleJSON(m.Payload, handle)
					m.Ack()
				}
			})
		}
	}
	return system{
		publish: func(topic int, o order) error {
			payload, err := json.Marshal(o)
			if err != nil {
				return err
			}
			return publisher.Publish(topics[topic], message.NewMessage(watermill.NewUUID(), payload))
		},
		close: closeAll,
	}, nil
}

// handleJSON leaves out a damaged payload, which the ledger then reports as lost.
func handleJSON(payload []byte, handle handler) {
	var o order
	if json.Unmarshal(payload, &o) == nil {
		handle(o)
	}
}
