package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

const (
	defaultBatchSize, maxBatchSize = 500, 10_000
	maxBatchWait                   = 5 * time.Minute
)

// SubscribeBatch is [Subscribe] for a handler that takes many events in one call, as for a bulk
// write. A batch has what is already queued, up to [BatchSize], and each key's events are in order.
//
// A batch that fails is split, without spending an attempt, until the event that fails is alone. Only
// that one is retried. So a call may have events that an earlier one has had. A [RetryAfter] is for the whole batch.
//
// [Once] in the handler covers all its events. What the handler publishes has the first event as its
// Cause. Middleware wraps each event, and the handler gets the context that it made for the first.
func SubscribeBatch[T any](ctx context.Context, client *Client, topic Topic[T], handler func(context.Context, []Event[T]) error, options ...SubscribeOption) (*Subscription, error) {
	if client == nil {
		return nil, errNilClient
	}
	about := describeSubscription(topic.describe(), options)
	about.Batch = true
	return client.subscribe(ctx, about, deliverBatchesTo(client, about, handler))
}

// SubscribesBatch declares that the module handles the topic as [SubscribeBatch] does.
func SubscribesBatch[S, T any](topic Topic[T], method func(S, context.Context, []Event[T]) error, options ...SubscribeOption) Declaration {
	about := describeSubscription(topic.describe(), options)
	about.Batch = true
	return declareSubscription(about, method, deliverBatchesTo[T])
}

// BatchSize sets the most events in a batch, from 1 to 10,000. The default is 500.
func BatchSize(events int) SubscribeOption {
	return SubscribeOption{apply: func(s *manifest.Subscription) { s.BatchSize = &events }}
}

// BatchWait lets a batch wait for more events, for up to 5 minutes from its first. It stops waiting
// when it is full, or when another of the client's events needs its worker. The default is no wait.
func BatchWait(wait time.Duration) SubscribeOption {
	return SubscribeOption{apply: func(s *manifest.Subscription) { s.BatchWait = wait }}
}

func checkBatchOptions(s manifest.Subscription) error {
	switch {
	case !s.Batch && (s.BatchSize != nil || s.BatchWait != 0):
		return errors.New("with BatchSize or BatchWait, but its handler takes one event; use SubscribeBatch or SubscribesBatch, or remove the option")
	case s.BatchSize != nil && (*s.BatchSize < 1 || *s.BatchSize > maxBatchSize):
		return fmt.Errorf("with a BatchSize of %d; use 1 to %d", *s.BatchSize, maxBatchSize)
	case s.BatchWait < 0 || s.BatchWait > maxBatchWait:
		return fmt.Errorf("with a BatchWait of %v; use 0 to %v", s.BatchWait, maxBatchWait)
	}
	return nil
}

func deliverBatchesTo[T any](c *Client, about manifest.Subscription, handler func(context.Context, []Event[T]) error) driver.Handler {
	if handler == nil {
		return driver.Handler{}
	}
	// Each event is decoded and passes the middleware by itself, and only then joins its batch.
	h := deliverTo(c, about, func(ctx context.Context, e Event[T]) error {
		if s, inBatch := ctx.Value(seatKey{}).(*seat[T]); inBatch {
			return s.take(ctx, e)
		}
		return handler(ctx, []Event[T]{e})
	})
	h.Grouping = &driver.Grouping{
		Size: *cmp.Or(about.BatchSize, new(defaultBatchSize)), Wait: about.BatchWait,
		HandleBatch: func(ctx context.Context, deliveries []*driver.Delivery) error {
			b := &batch[T]{batchCall: ctx.(*batchCall), wrapped: len(c.bus.onEvent) > 0, ended: make(chan struct{})}
			return b.run(deliveries, handler)
		},
	}
	return h
}
