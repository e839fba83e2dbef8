package busotel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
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
	return bus.Middleware{
		Publish: instruments{tracer, sent.Inst(), sending.Inst()}.publish,
		Handle:  instruments{tracer, consumed.Inst(), processing.Inst()}.process,
	}, nil
}

// instruments record one kind of operation.
type instruments struct {
	tracer   trace.Tracer
	count    metric.Int64Counter
	duration metric.Float64Histogram
}

func (in instruments) publish(client string, next bus.Handler) bus.Handler {
	topics := newLabeller("publish", trace.SpanKindProducer, semconv.MessagingOperationTypeSend, clientKey.String(client))
	return func(ctx context.Context, e bus.Event[any]) error {
		if !trace.SpanContextFromContext(ctx).IsValid() {
			// A publisher that passes on a foreign message may give its trace as a header.
			ctx = propagation.TraceContext{}.Extract(ctx, &headers{e})
		}
		l := topics.of(e.Topic)
		ctx, span := in.tracer.Start(ctx, l.spanName, l.onSpan...)
		carrier := headers{e}
		propagation.TraceContext{}.Inject(ctx, &carrier)
		return in.record(ctx, span, l, carrier.event, next)
	}
}

func (in instruments) process(client string, next bus.Handler) bus.Handler {
	topics := newLabeller("process", trace.SpanKindConsumer, semconv.MessagingOperationTypeProcess,
		clientKey.String(client), semconv.MessagingConsumerGroupName(client))
	return func(ctx context.Context, e bus.Event[any]) error {
		published := propagation.TraceContext{}.Extract(ctx, &headers{e})
		l := topics.of(e.Topic)
		ctx, span := in.tracer.Start(published, l.spanName, l.onSpan...)
		if span.IsRecording() {
			// The conventions ask for a link to the publish span. It is the parent too, to make one trace.
			span.AddLink(trace.LinkFromContext(published))
		}
		return in.record(ctx, span, l, e, next)
	}
}

// record calls next, and ends the span and counts the call however that ends.
func (in instruments) record(ctx context.Context, span trace.Span, l *labels, e bus.Event[any], next bus.Handler) error {
	defer span.End() // deferred directly, so that the SDK can record a panic's value
	if span.IsRecording() {
		span.SetAttributes(describe(e)...)
	}
	began, failed := time.Now(), failure{kind: "panic", text: "panic or runtime.Goexit"}
	defer func() {
		set := l.onMetrics
		if failed.kind != "" {
			kind := semconv.ErrorTypeKey.String(failed.kind)
			span.SetAttributes(kind)
			span.SetStatus(codes.Error, failed.text)
			set = metric.WithAttributes(append([]attribute.KeyValue{kind}, l.attributes...)...)
		}
		in.count.Add(ctx, 1, set)
		in.duration.Record(ctx, time.Since(began).Seconds(), set)
	}()
	err := next(ctx, e)
	failed = failureOf(err)
	return err
}

// headers lets a propagator read and write an event's headers.
type headers struct{ event bus.Event[any] }

func (h *headers) Get(name string) string { return h.event.Header(name) }
func (h *headers) Set(name, value string) { h.event = h.event.WithHeader(name, value) }
func (h *headers) Keys() []string         { return propagation.TraceContext{}.Fields() }
