package natsstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// count returns how many messages after seq match the filter, and when the
// first was stored. Any replica may answer.
func (s server) count(ctx context.Context, stream, filter string, seq uint64) (int, time.Time, error) {
	n, first, err := s.countBatch(ctx, query{Seq: seq + 1, Next: filter, Batch: 1}.message("DIRECT.GET", stream))
	if err != nil {
		return 0, time.Time{}, fmt.Errorf("natsstore: stream %q cannot be counted: %w", stream, s.explain(err))
	}
	return n, first, nil
}

// countBatch reads both replies to the request: the first message, and the end
// of the batch. Each says how many are left, but only the end means the same on
// every server: before 2.12, the number on the message includes that message.
func (s server) countBatch(ctx context.Context, request *nats.Msg) (n int, first time.Time, err error) {
	if !s.conn.IsConnected() {
		return 0, first, errOffline
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request.Reply = s.conn.NewInbox()
	replies, err := s.conn.SubscribeSync(request.Reply)
	if err != nil {
		return 0, first, err
	}
	defer replies.Unsubscribe() //nolint:errcheck // fails only if the connection is closed
	if err := s.conn.PublishMsg(request); err != nil {
		return 0, first, err
	}

	message, err := replies.NextMsgWithContext(ctx)
	if err != nil {
		return 0, first, err
	}
	stamps := message.Header.Values(jetstream.TimeStampHeaer)
	if len(stamps) == 0 && message.Header.Get("Status") == "404" {
		return 0, first, nil
	} else if len(stamps) == 0 {
		return 0, first, errors.New(message.Header.Get("Description"))
	}
	// The server's headers come after the message's own.
	first, err = time.Parse(time.RFC3339Nano, stamps[len(stamps)-1])
	if err != nil {
		return 0, first, err
	}

	end, err := replies.NextMsgWithContext(ctx)
	if err != nil {
		return 0, first, err
	}
	left, err := strconv.Atoi(end.Header.Get("Nats-Num-Pending"))
	return left + 1, first, err
}
