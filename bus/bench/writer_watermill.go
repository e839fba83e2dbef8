package main

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
)

// watermillWriter writes in the transaction that reads and acknowledges a batch of messages.
func watermillWriter() writer { return pgxWriter(withWatermill, openWatermillWriter) }

func openWatermillWriter(ctx context.Context, pool *pgxpool.Pool, to *sink) (consumer, error) {
	const topic = "orders"
	db := wsql.BeginnerFromPgx(pool)
	schema := wsql.DefaultPostgreSQLSchema{}
	publisher, err := wsql.NewPublisher(db, wsql.PublisherConfig{SchemaAdapter: schema}, nil)
	if err != nil {
		return consumer{}, err
	}
	subscriber, err := wsql.NewSubscriber(db, wsql.SubscriberConfig{
		ConsumerGroup: "writer", PollInterval: polling,
		SchemaAdapter: schema, OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{},
	}, nil)
	if err != nil {
		return consumer{}, err
	}
	if err := subscriber.SubscribeInitialize(topic); err != nil {
		return consumer{}, err
	}

	var running sync.WaitGroup
	var failure error // read after running has ended
	return consumer{
		publish: func(orders []order) error {
			var messages []*message.Message
			for _, o := range orders {
				payload, err := json.Marshal(o)
				if err != nil {
					return err
				}
				messages = append(messages, message.NewMessage(watermill.NewUUID(), payload))
			}
			return publisher.Publish(topic, messages...)
		},
		start: func() error {
			messages, err := subscriber.Subscribe(ctx, topic)
			if err != nil {
				return err
			}
			running.Go(func() { failure = writeMessages(messages, to) })
			return nil
		},
		close: func() error {
			err := errors.Join(publisher.Close(), subscriber.Close())
			running.Wait()
			return errors.Join(err, failure)
		},
	}, nil
}

// writeMessages reads the channel directly, and so spares Watermill the cost of its router.
func writeMessages(messages <-chan *message.Message, to *sink) error {
	for m := range messages {
		var o order
		if err := json.Unmarshal(m.Payload, &o); err != nil {
			return err
		}
		tx, ok := wsql.TxFromContext(m.Context())
		if !ok {
			return errors.New("a message came without its transaction")
		}
		if _, err := tx.ExecContext(m.Context(), insertOne, o.columns()...); err != nil {
			return err
		}
		to.wrote(1)
		m.Ack()
	}
	return nil
}
