package natsstore

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// readBatch asks for this much at a time.
const batchMessages, batchBytes = 2048, 2 << 20

// getDirect visits a batch of messages, and returns how many more match. Any replica may answer.
//
// Each reply says how many are left, but only the one that ends the batch
// means the same on every server: before 2.12, a message counts itself too.
func (s server) getDirect(ctx context.Context, stream string, q query, visit func(*nats.Msg) error) (left int, err error) {
	if !s.conn.IsConnected() {
		return 0, errOffline
	}
	if err := s.loading.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer s.loading.Release(1)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request := q.message("DIRECT.GET", stream)
	replies := make(chan *nats.Msg, q.Batch+1) // SubscribeSync would allocate half a MiB
	inbox, err := s.conn.ChanSubscribe(s.conn.NewInbox(), replies)
	if err != nil {
		return 0, err
	}
	defer inbox.Unsubscribe() //nolint:errcheck // fails only if the connection is closed
	if err := s.conn.PublishRequest(request.Subject, inbox.Subject, request.Data); err != nil {
		return 0, err
	}

	const endOfBatch, notFound = "204", "404"
	for {
		var m *nats.Msg
		select {
		case m = <-replies:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
		switch status := m.Header.Get("Status"); {
		case serverHeader(m, jetstream.TimeStampHeaer) != "": // an event may have a header Status too
			if err := visit(m); err != nil {
				return 0, err
			}
		case status == endOfBatch:
			return strconv.Atoi(m.Header.Get("Nats-Num-Pending"))
		case status == notFound:
			return 0, nil
		case status != "": // without one, it is a message whose headers cannot be parsed
			return 0, statusError(m)
		}
	}
}

// serverHeader returns the last value of a header, as the server's come after the message's own.
func serverHeader(m *nats.Msg, name string) string {
	values := m.Header.Values(name)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

func storedTime(m *nats.Msg) (time.Time, error) {
	return time.Parse(time.RFC3339Nano, serverHeader(m, jetstream.TimeStampHeaer))
}

// messageCount is a number of messages, and when the first of them was stored.
type messageCount struct {
	messages int
	oldest   time.Time
}

// count counts the messages after seq that match the filter.
func (s server) count(ctx context.Context, stream, filter string, seq uint64) (c messageCount, err error) {
	left, err := s.getDirect(ctx, stream, query{Seq: seq + 1, Next: filter, Batch: 1}, func(first *nats.Msg) (err error) {
		c.messages = 1
		c.oldest, err = storedTime(first)
		return err
	})
	if err != nil {
		return messageCount{}, fmt.Errorf("natsstore: stream %q cannot be counted: %w", stream, s.explain(err))
	}
	c.messages += left
	return c, nil
}

// readBatch visits some of the messages that follow seq, in order.
func (s server) readBatch(ctx context.Context, stream string, seq uint64, visit func(*storedMessage)) error {
	_, err := s.getDirect(ctx, stream, query{Seq: seq + 1, Next: ">", Batch: batchMessages, MaxBytes: batchBytes}, func(reply *nats.Msg) (err error) {
		m := &storedMessage{Subject: serverHeader(reply, jetstream.SubjectHeader), Data: reply.Data, parsed: reply.Header}
		m.Seq, err = strconv.ParseUint(serverHeader(reply, jetstream.SequenceHeader), 10, 64)
		if err != nil {
			return err
		}
		m.Time, err = storedTime(reply)
		if err == nil {
			visit(m)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("natsstore: reading stream %q: %w", stream, s.explain(err))
	}
	return nil
}
