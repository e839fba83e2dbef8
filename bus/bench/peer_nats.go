package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ackEvery is how often natsstore stores a subscriber's progress.
const ackEvery = 50 * time.Millisecond

// plainNATS is nats.go by itself: each publish waits for the stream's
// acknowledgement, and each subscriber is a durable consumer. If batched, one
// acknowledgement now and then covers all messages before it, as in natsstore.
func plainNATS(name string, batched bool) peer {
	return onNATS(name, func(ctx context.Context, url string, _ shape, handlers []handler) (system, error) {
		return connected(url, func(conn *nats.Conn) (system, error) { return openPlainNATS(ctx, conn, batched, handlers) })
	})
}

func openPlainNATS(ctx context.Context, conn *nats.Conn, batched bool, handlers []handler) (system, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return system{}, err
	}
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "orders", Subjects: []string{"orders"}})
	if err != nil {
		return system{}, err
	}
	var readers []jetstream.ConsumeContext
	failures := make([]error, len(handlers))
	for i, name := range numbered("subscriber-", len(handlers)) {
		config := jetstream.ConsumerConfig{Durable: name, AckPolicy: jetstream.AckExplicitPolicy}
		if batched {
			config.AckPolicy, config.MaxAckPending = jetstream.AckAllPolicy, -1
		}
		consumer, err := stream.CreateConsumer(ctx, config)
		if err != nil {
			return system{}, err
		}
		var acked time.Time
		reader, err := consumer.Consume(func(m jetstream.Msg) {
			handleJSON(m.Data(), handlers[i])
			if !batched || time.Since(acked) >= ackEvery {
				acked, failures[i] = time.Now(), errors.Join(failures[i], m.Ack())
			}
		})
		if err != nil {
			return system{}, err
		}
		readers = append(readers, reader)
	}
	return system{
		publish: func(_ int, o order) error {
			payload, err := json.Marshal(o)
			if err != nil {
				return err
			}
			_, err = js.Publish(ctx, "orders", payload)
			return err
		},
		close: func() error {
			for _, reader := range readers {
				closed := reader.Closed()
				reader.Drain()
				<-closed
			}
			return errors.Join(failures...)
		},
	}, nil
}
