package main

import (
	"context"
	"errors"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busotel"
	"github.com/plugbus/plugbus/bus/console"
)

// observers measures what the console and telemetry add to an event with three subscribers.
func observers(ctx context.Context, r *run) (*table, error) {
	const many, few = 200_000, 20_000 // many fill the console's history several times, so that its growth is not the cost
	bare := plugbus()
	rows := []struct {
		peer
		events int
		goal   float64 // the most that it may add, in multiples of a bare event's cost; 0 for no goal
	}{
		{bare, many, 0},
		{peer{name: "with the console", open: openWithConsole}, many, 1.23},
		{withTelemetry("with metrics, and traces not sampled", sdktrace.NeverSample()), few, 5},
		{withTelemetry("with metrics, and every trace", sdktrace.AlwaysSample()), few, 0},
	}
	var trials []trial
	for _, row := range rows {
		if r.wantsPeer(row.name) {
			trials = append(trials, timed(ctx, row.name, row.peer, fanOut(3), r.count(row.events)))
		}
	}
	took, err := r.inTurns(trials...)
	if err != nil {
		return nil, err
	}
	t := newTable("Three subscribers", "Nanoseconds for each event", "Added", "Added, over plugbus alone")
	t.add(bare.name, took[bare.name].String(), blank, blank)
	base := took[bare.name].median()
	for _, row := range rows[1:] {
		added := took[row.name].median() - base
		multiple := times(added / base)
		if row.goal > 0 {
			multiple = atMost(added/base, row.goal, "×")
		}
		t.add(row.name, took[row.name].String(), number(added), multiple)
	}
	return t, nil
}

func openWithConsole(ctx context.Context, s shape, handlers []handler) (system, error) {
	b, sys, err := wiring{}.build(ctx, s, handlers)
	if err != nil {
		return system{}, err
	}
	console.New(b, console.Options{})
	return sys, b.Start(ctx)
}

// newSDK returns the real SDK, up to an exporter that discards. Its batcher
// blocks, because dropping spans would hide their cost.
func newSDK(ctx context.Context, sampler sdktrace.Sampler) (providers busotel.Options, shutDown func() error) {
	traces := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler),
		sdktrace.WithBatcher(tracetest.NewNoopExporter(), sdktrace.WithBlocking()))
	metrics := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	shutDown = func() error { return errors.Join(traces.Shutdown(ctx), metrics.Shutdown(ctx)) }
	return busotel.Options{TracerProvider: traces, MeterProvider: metrics}, shutDown
}

func withTelemetry(name string, sampler sdktrace.Sampler) peer {
	return peer{name: name, open: func(ctx context.Context, s shape, handlers []handler) (system, error) {
		providers, shutDown := newSDK(ctx, sampler)
		middleware, err := busotel.Middleware(providers)
		if err != nil {
			return system{}, errors.Join(err, shutDown())
		}
		sys, err := wiring{options: bus.Options{Middleware: []bus.Middleware{middleware}}}.open(ctx, s, handlers)
		if err != nil {
			return system{}, errors.Join(err, shutDown())
		}
		return sys.onClose(shutDown), nil
	}}
}
