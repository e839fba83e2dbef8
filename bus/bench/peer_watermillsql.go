package main

import (
	"context"
	"time"

	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
)

// polling is how often the peers on PostgreSQL look for work. Their default is a second.
const polling = 10 * time.Millisecond

// watermillSQL has the default schema and batches, and a consumer group for each subscriber.
func watermillSQL(e *engine) peer {
	return e.peer("watermill-sql", func(ctx context.Context, d scratch, s shape, handlers []handler) (system, error) {
		db, schema := wsql.BeginnerFromStdSQL(d.DB), wsql.DefaultPostgreSQLSchema{}
		publisher, err := wsql.NewPublisher(db, wsql.PublisherConfig{SchemaAdapter: schema}, nil)
		if err != nil {
			return system{}, err
		}
		var subscribers []message.Subscriber
		for _, group := range numbered("subscriber-", len(handlers)) {
			subscriber, err := wsql.NewSubscriber(db, wsql.SubscriberConfig{
				ConsumerGroup: group, PollInterval: polling, InitializeSchema: true,
				SchemaAdapter: schema, OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{},
			}, nil)
			if err != nil {
				return system{}, err
			}
			subscribers = append(subscribers, subscriber)
		}
		return openWatermill(ctx, s, handlers, publisher, subscribers)
	})
}
