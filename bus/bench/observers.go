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
	peers := []peer{
		plugbus(),
		{name: "with the console", open: openWithConsole},
		withTelemetry("with metrics, and traces not sampled", sdktrace.NeverSample()),
		withTelemetry("with metrics, and every trace", sdktrace.AlwaysSample()),
	}
	var trials []trial
	for i, events := range []int{many, many, few, few} {
		for _, p := range r.chosen(peers[i]) {
			trials = append(trials, timed(ctx, p.name, p, fanOut(3), r.count(events)))
		}
	}
	took, err := r.inTurns(trials...)
	if err != nil {
		return nil, err
	}
	t := newTable("Three subscribers", "Nanoseconds for each event", "Added")
	t.add("plugbus", took["plugbus"].String(), blank)
	for _, p := range peers[1:] {
		t.add(p.name, took[p.name].String(), number(took[p.name].median()-took["plugbus"].median()))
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

// withTelemetry uses the real SDK, up to an exporter that discards. Its batcher
// blocks, because dropping spans would hide their cost.
func withTelemetry(name string, sampler sdktrace.Sampler) peer {
	return peer{name: name, open: func(ctx context.Context, s shape, handlers []handler) (system, error) {
		traces := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler),
			sdktrace.WithBatcher(tracetest.NewNoopExporter(), sdktrace.WithBlocking()))
		metrics := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
		shutDown := func() error { return errors.Join(traces.Shutdown(ctx), metrics.Shutdown(ctx)) }
		middleware, err := busotel.Middleware(busotel.Options{TracerProvider: traces, MeterProvider: metrics})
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
