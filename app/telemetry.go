package app

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busotel"
)

// exportTimeout is how long an absent collector may delay the exit.
const exportTimeout = 5 * time.Second

// telemetry is the shop's traces and metrics. Either may be off.
type telemetry struct {
	options    busotel.Options
	middleware []bus.Middleware      // empty if both are off
	metrics    http.Handler          // has nothing to show if off
	traces     *trace.TracerProvider // nil if off
}

// startTelemetry exports traces if the standard OTEL_ variables ask for that.
func startTelemetry(ctx context.Context, log *zap.Logger, withMetrics bool) (*telemetry, error) {
	registry := prometheus.NewRegistry()
	t := &telemetry{
		options: busotel.Options{TracerProvider: tracenoop.NewTracerProvider(), MeterProvider: metricnoop.NewMeterProvider()},
		metrics: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
	}
	env := otelEnv{log}
	if env.disabled() {
		return t, nil
	}
	withTraces := env.tracesWanted()
	if !withMetrics && !withTraces {
		return t, nil
	}
	if err := env.discardMalformedAttributes(); err != nil {
		return nil, err
	}
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "shop")),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("reading OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	if withMetrics {
		reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
		if err != nil {
			return nil, err
		}
		t.options.MeterProvider = metric.NewMeterProvider(metric.WithReader(reader), metric.WithResource(service))
	}
	if withTraces {
		exporter, err := traceExporter(ctx, env.tracesProtocol())
		if err != nil {
			return nil, fmt.Errorf("exporting traces: %w", err)
		}
		t.traces = trace.NewTracerProvider(trace.WithBatcher(exporter), trace.WithResource(service))
		t.options.TracerProvider = t.traces
	}
	middleware, err := busotel.Middleware(t.options)
	t.middleware = []bus.Middleware{middleware}
	return t, err
}

func traceExporter(ctx context.Context, protocol string) (trace.SpanExporter, error) {
	switch protocol {
	case "grpc":
		return otlptracegrpc.New(ctx)
	case "http/json":
		return otlptracehttp.New(ctx, otlptracehttp.WithEncoding(otlptracehttp.EncodingJSON))
	default:
		return otlptracehttp.New(ctx, otlptracehttp.WithEncoding(otlptracehttp.EncodingProtobuf))
	}
}

// traced gives each request a span, which continues the client's trace.
func (t *telemetry) traced(api http.Handler) http.Handler {
	if t.traces == nil {
		return api
	}
	return otelhttp.NewHandler(api, "shop",
		otelhttp.WithTracerProvider(t.traces),
		otelhttp.WithMeterProvider(metricnoop.NewMeterProvider()),
		otelhttp.WithPropagators(propagation.TraceContext{}),
		otelhttp.WithFilter(func(r *http.Request) bool { return r.URL.Path != "/healthz" && r.URL.Path != "/readyz" }),
	)
}

// stop exports the last spans. Losing those is no reason for the shop to fail.
func (t *telemetry) stop(ctx context.Context, log *zap.Logger) {
	if t.traces == nil {
		return
	}
	if err := within(ctx, exportTimeout, t.traces.Shutdown); err != nil {
		log.Warn("the last spans were not exported", zap.Error(err))
	}
}
