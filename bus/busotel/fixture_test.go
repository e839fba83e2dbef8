package busotel_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busotel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	placed  = bus.NewTopic[string]("placed").KeyedBy(func(order string) string { return order })
	shipped = bus.NewTopic[string]("shipped")
)

// app is a bus that has not started, with its telemetry kept in memory.
type app struct {
	*bus.Bus
	t        *testing.T
	traces   *sdktrace.TracerProvider
	spans    *tracetest.SpanRecorder
	registry *prometheus.Registry
	options  busotel.Options
	queues   interface{ Unregister() error }
}

func newApp(t *testing.T, store bus.Store, traceOptions ...sdktrace.TracerProviderOption) *app {
	a := &app{t: t, spans: tracetest.NewSpanRecorder(), registry: prometheus.NewRegistry()}
	a.traces = sdktrace.NewTracerProvider(append(traceOptions, sdktrace.WithSpanProcessor(a.spans))...)
	exporter, err := otelprom.New(otelprom.WithRegisterer(a.registry), otelprom.WithoutScopeInfo(), otelprom.WithoutTargetInfo())
	require.NoError(t, err)
	a.options = busotel.Options{TracerProvider: a.traces, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))}

	middleware, err := busotel.Middleware(a.options)
	require.NoError(t, err)
	a.Bus, err = bus.New(bus.Options{Store: store, Middleware: []bus.Middleware{middleware}, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	a.queues, err = busotel.Observe(a.Bus, a.options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, a.Stop(context.Background())) })
	return a
}

// twice gives an event two quick attempts.
func twice() bus.ClientOptions {
	return bus.ClientOptions{Retry: bus.Retry{Attempts: 2, Min: time.Millisecond, Max: time.Millisecond}}
}

func (a *app) client(name string, options bus.ClientOptions) *bus.Client {
	client, err := a.NewClient(name, options)
	require.NoError(a.t, err)
	return client
}

func (a *app) publisher(client *bus.Client, topic bus.Topic[string]) *bus.Publisher[string] {
	p, err := bus.NewPublisher(client, topic)
	require.NoError(a.t, err)
	return p
}

func (a *app) subscribe(client *bus.Client, topic bus.Topic[string], handler func(context.Context, bus.Event[string]) error) {
	_, err := bus.Subscribe(a.t.Context(), client, topic, handler)
	require.NoError(a.t, err)
}

func (a *app) drain() {
	require.NoError(a.t, a.Start(a.t.Context()))
	require.NoError(a.t, a.Flush(a.t.Context()))
}

func succeed(context.Context, bus.Event[string]) error { return nil }
