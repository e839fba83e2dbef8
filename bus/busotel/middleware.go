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
	sent, sentErr := newCounter(meter, messagingconv.ClientSentMessages{})
	sending, sendingErr := messagingconv.NewClientOperationDuration(meter, buckets)
	consumed, consumedErr := newCounter(meter, messagingconv.ClientConsumedMessages{})
	processing, processingErr := messagingconv.NewProcessDuration(meter, buckets)
	if err := errors.Join(sentErr, sendingErr, consumedErr, processingErr); err != nil {
		return bus.Middleware{}, fmt.Errorf("busotel: creating the metrics: %w", err)
	}
	publishes := &instruments{tracer, sent, sending.Inst(), time.Now()}
	attempts := &instruments{tracer, consumed, processing.Inst(), time.Now()}
	return bus.Middleware{Publish: publishes.publish, Handle: attempts.process}, nil
}

// instruments record one kind of operation.
type instruments struct {
	tracer   trace.Tracer
	counter  *counter
	duration metric.Float64Histogram
	epoch    time.Time // time.Since reads one clock, where time.Now reads two
}

func (in *instruments) publish(client string, next bus.Handler) bus.Handler {
	topics := newLabeller(in.counter, "publish", trace.SpanKindProducer, semconv.MessagingOperationTypeSend, clientKey.String(client))
	return func(ctx context.Context, e bus.Event[any]) error {
		if !trace.SpanContextFromContext(ctx).IsValid() {
			// A publisher that passes on a foreign message may give its trace as a header.
			ctx = extract(ctx, &e)
		}
		l := topics.of(e.Topic)
		ctx, span := in.tracer.Start(ctx, l.spanName, l.onSpan...)
		inject(ctx, &e)
		return in.record(ctx, ctx, span, l, &e, next)
	}
}

func (in *instruments) process(client string, next bus.Handler) bus.Handler {
	topics := newLabeller(in.counter, "process", trace.SpanKindConsumer, semconv.MessagingOperationTypeProcess,
		clientKey.String(client), semconv.MessagingConsumerGroupName(client))
	noSpan := trace.SpanFromContext(context.Background())
	return func(ctx context.Context, e bus.Event[any]) error {
		l := topics.of(e.Topic)
		if l.sampling.skips(&e) {
			return in.record(ctx, newUnsampledContext(ctx, &e), noSpan, l, &e, next)
		}
		published := extract(ctx, &e)
		ctx, span := in.tracer.Start(published, l.spanName, l.onSpan...)
		l.sampling.recordDecision(&e, span.IsRecording())
		if span.IsRecording() {
			// The conventions ask for a link to the publish span. It is the parent too, to make one trace.
			span.AddLink(trace.LinkFromContext(published))
		}
		return in.record(ctx, ctx, span, l, &e, next)
	}
}

// record calls next, and ends the span and counts the call however that ends. The duration takes its exemplar from the first context.
func (in *instruments) record(measured, ctx context.Context, span trace.Span, l *labels, e *bus.Event[any], next bus.Handler) error {
	defer span.End() // deferred directly, so that the SDK can record a panic's value
	if span.IsRecording() {
		span.SetAttributes(describe(e)...)
	}
	began, failed := time.Since(in.epoch), failure{kind: "panic", text: "panic or runtime.Goexit"}
	defer func() {
		took, series := time.Since(in.epoch)-began, l.successes
		if failed.kind != "" {
			kind := semconv.ErrorTypeKey.String(failed.kind)
			span.SetAttributes(kind)
			span.SetStatus(codes.Error, failed.text)
			series = in.counter.seriesOf(append([]attribute.KeyValue{kind}, l.attributes...)...)
		}
		series.count.Add(1)
		in.duration.Record(measured, took.Seconds(), series.onDuration...)
	}()
	err := next(ctx, *e)
	failed = failureOf(err)
	return err
}
