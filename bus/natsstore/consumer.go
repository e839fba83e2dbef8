package natsstore

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// createConsumer makes a consumer of the events that follow the given one. It takes no acknowledgements, and is kept in memory.
func (s *store) createConsumer(ctx context.Context, name, description string, filters []string, after uint64) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, createConsumerTimeout)
	defer cancel()
	stream := s.layout.events()
	config := jetstream.ConsumerConfig{
		Name: name, Description: description,
		FilterSubjects: filters, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: consumerIdle,
	}
	consumer, err := s.server.js.CreateConsumer(ctx, stream, config)
	if !hasCode(err, codeNoTier) {
		return consumer, err
	}
	// The account has no tier for one replica, but it has one for as many as the stream has.
	info, err := s.server.info(ctx, stream)
	if err != nil {
		return nil, err
	}
	config.Replicas = info.Config.Replicas
	return s.server.js.CreateConsumer(ctx, stream, config)
}

// deleteConsumer does not wait for the answer. If the request is lost, the server removes the consumer after consumerIdle.
func (s *store) deleteConsumer(name string) {
	if conn := s.server.conn; conn.IsConnected() {
		_ = conn.PublishRequest(jetstream.DefaultAPIPrefix+"CONSUMER.DELETE."+s.layout.events()+"."+name, conn.NewInbox(), nil)
	}
}

// withoutGaps returns a receiver for one consumer's messages. It fails unless
// each has the consumer's next number, as a gap means a loss in transit.
func withoutGaps(take func(*nats.Msg, *nats.MsgMetadata)) func(*nats.Msg) error {
	var received uint64
	return func(m *nats.Msg) error {
		received++
		meta, err := m.Metadata()
		if err != nil {
			return err
		}
		if meta.Sequence.Consumer != received {
			return errors.New("a message went missing on the way")
		}
		take(m, meta)
		return nil
	}
}
