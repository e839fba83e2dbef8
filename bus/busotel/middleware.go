package busotel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/plugbus/plugbus/bus"
)

// Middleware returns the middleware that traces and counts each publish and
// each attempt. Put it first in [bus.Options], so that its spans cover the rest.
func Middleware(options Options) (bus.Middleware, error) {
	// The conventions' buckets, and three below them for a bus that needs no network.
	buckets := metric.WithExplicitBucketBoundaries(0.00001, 0.0001, 0.001,
		0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
	meter, tracer := options.meter(), options.tracer()
	sent, sentErr := messagingconv.NewClientSentMessages(meter)
	sending, sendingErr := messagingconv.NewClientOperationDuration(meter, buckets)
	consumed, consumedErr := messagingconv.NewClientConsumedMessages(meter)
	processing, processingErr := messagingconv.NewProcessDuration(meter, buckets)
	if err := errors.Join(sentErr, sendingErr, consumedErr, processingErr); err != nil {
		return bus.Middleware{}, fmt.Errorf("busotel: creating the metrics: %w", err)
	}
	publishes := &instruments{tracer, sent.Inst(), sending.Inst(), time.Now()}
	attempts := &instruments{tracer, consumed.Inst(), processing.Inst(), time.Now()}
	return bus.Middleware{Publish: publishes.publish, Handle: attempts.process}, nil
}

// instruments record one kind of operation.
type instruments struct {
	tracer   trace.Tracer
	count    metric.Int64Counter
	duration metric.Float64Histogram
	epoch    time.Time // time.Since reads one clock, where time.Now reads two
}

func (in *instruments) publish(client string, next bus.Handler) bus.Handler {
	topics := newLabeller("publish", trace.SpanKindProducer, semconv.MessagingOperationTypeSend, clientKey.String(client))
	return func(ctx context.Context, e bus.Event[any]) error {
		if !trace.SpanContextFromContext(ctx).IsValid() {
			// A publisher that passes on a foreign message may give its trace as a header.
			ctx = extract(ctx, &e)
		}
		l := topics.of(e.Topic)
		ctx, span := in.tracer.Start(ctx, l.spanName, l.onSpan...)
		inject(ctx, &e)
		return in.record(ctx, span, l, &e, next)
	}
}

func (in *instruments) process(client string, next bus.Handler) bus.Handler {
	topics := newLabeller("process", trace.SpanKindConsumer, semconv.MessagingOperationTypeProcess,
		clientKey.String(client), semconv.MessagingConsumerGroupName(client))
	return func(ctx context.Context, e bus.Event[any]) error {
		published := extract(ctx, &e)
		l := topics.of(e.Topic)
		ctx, span := in.tracer.Start(published, l.spanName, l.onSpan...)
		if span.IsRecording() {
			// The conventions ask for a link to the publish span. It is the parent too, to make one trace.
			span.AddLink(trace.LinkFromContext(published))
		}
		return in.record(ctx, span, l, &e, next)
	}
}

// record calls next, and ends the span and counts the call however that ends.
func (in *instruments) record(ctx context.Context, span trace.Span, l *labels, e *bus.Event[any], next bus.Handler) error {
	defer span.End() // deferred directly, so that the SDK can record a panic's value
	if span.IsRecording() {
		span.SetAttributes(describe(e)...)
	}
	began, failed := time.Since(in.epoch), failure{kind: "panic", text: "panic or runtime.Goexit"}
	defer func() {
		took, options := time.Since(in.epoch)-began, l.onSuccess
		if failed.kind != "" {
			kind := semconv.ErrorTypeKey.String(failed.kind)
			span.SetAttributes(kind)
			span.SetStatus(codes.Error, failed.text)
			options = newMetricOptions(append([]attribute.KeyValue{kind}, l.attributes...))
		}
		// An observable counter would be cheaper, but it has no exemplars, and views and exporters treat it differently.
		in.count.Add(ctx, 1, options.count...)
		in.duration.Record(ctx, took.Seconds(), options.duration...)
	}()
	err := next(ctx, *e)
	failed = failureOf(err)
	return err
}
