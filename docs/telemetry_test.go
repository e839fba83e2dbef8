package docs_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/busotel"
	"github.com/plugbus/plugbus/internal/testenv"
)

func withTelemetry(traces *sdktrace.TracerProvider, metrics *sdkmetric.MeterProvider, run func(*bus.Bus) error) error {
	options := busotel.Options{TracerProvider: traces, MeterProvider: metrics}
	middleware, err := busotel.Middleware(options) // spans, counts and durations
	if err != nil {
		return err
	}
	b, err := bus.New(bus.Options{Middleware: []bus.Middleware{middleware}})
	if err != nil {
		return err
	}
	queues, err := busotel.Observe(b, options) // backlog, age, waiting events and dead letters
	if err != nil {
		return err
	}
	defer func() { _ = queues.Unregister() }() // before you close the store's database
	return run(b)
}

func TestAnEventHasSpansMetricsAndLogFields(t *testing.T) {
	spans, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	metrics := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	var slogLines testenv.Log
	core, zapLines := observer.New(zap.InfoLevel)
	slogLogger, zapLogger := slog.New(slog.NewTextHandler(&slogLines, nil)), zap.New(core)
	var collected metricdata.ResourceMetrics

	require.NoError(t, withTelemetry(traces, metrics, func(b *bus.Bus) error {
		topic := bus.NewTopic[string]("order-placed")
		client, err := b.NewClient("shipping", bus.ClientOptions{})
		require.NoError(t, err)
		_, err = bus.Subscribe(t.Context(), client, topic, func(ctx context.Context, _ bus.Event[string]) error {
			bus.Logger(ctx, slogLogger).Info("parcel made")  // log/slog
			busfx.Logger(ctx, zapLogger).Info("parcel made") // zap
			return nil
		})
		require.NoError(t, err)
		placed, err := bus.NewPublisher(client, topic)
		require.NoError(t, err)
		require.NoError(t, placed.Publish(t.Context(), "93"))
		require.NoError(t, reader.Collect(t.Context(), &collected))
		require.NoError(t, b.Start(t.Context()))
		return b.Stop(t.Context())
	}))

	var names []string
	for _, span := range spans.Ended() {
		names = append(names, span.Name())
	}
	for _, scope := range collected.ScopeMetrics {
		for _, metric := range scope.Metrics {
			names = append(names, metric.Name)
		}
	}
	require.Subset(t, names, []string{"publish order-placed", "process order-placed", "messaging.client.sent.messages", "plugbus.backlog"})
	require.Contains(t, slogLines.String(), "module=shipping topic=order-placed event=")
	require.Equal(t, 1, zapLines.FilterField(zap.String("module", "shipping")).Len())
}
