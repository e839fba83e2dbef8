package app

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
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
	metrics    http.Handler          // nil if off
	traces     *trace.TracerProvider // nil if off
}

// startTelemetry exports traces if the standard OTEL_ variables ask for that.
func startTelemetry(ctx context.Context, withMetrics bool) (*telemetry, error) {
	t := &telemetry{options: busotel.Options{
		TracerProvider: tracenoop.NewTracerProvider(),
		MeterProvider:  metricnoop.NewMeterProvider(),
	}}
	if !withMetrics && !tracesWanted() {
		return t, nil
	}
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "shop")),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("reading OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	if withMetrics {
		registry := prometheus.NewRegistry()
		reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
		if err != nil {
			return nil, err
		}
		t.options.MeterProvider = metric.NewMeterProvider(metric.WithReader(reader), metric.WithResource(service))
		t.metrics = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	}
	if tracesWanted() {
		exporter, err := traceExporter(ctx)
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

// tracesWanted differs from OpenTelemetry's default, which is to export to
// localhost when nothing is set.
func tracesWanted() bool {
	if setting("OTEL_SDK_DISABLED") == "true" {
		return false
	}
	if exporter := setting("OTEL_TRACES_EXPORTER"); exporter != "" {
		return strings.Contains(exporter, "otlp")
	}
	return setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != "" || setting("OTEL_EXPORTER_OTLP_ENDPOINT") != ""
}

func traceExporter(ctx context.Context) (trace.SpanExporter, error) {
	if cmp.Or(setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), setting("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc" {
		return otlptracegrpc.New(ctx)
	}
	return otlptracehttp.New(ctx)
}

func setting(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// traced gives each request a span, which continues the client's trace.
func (t *telemetry) traced(api http.Handler) http.Handler {
	if t.traces == nil {
		return api
	}
	return otelhttp.NewHandler(api, "shop",
		otelhttp.WithTracerProvider(t.traces),
		otelhttp.WithMeterProvider(metricnoop.NewMeterProvider()),
		otelhttp.WithPropagators(propagation.TraceContext{}),
		otelhttp.WithFilter(func(r *http.Request) bool { return r.URL.Path != "/healthz" }),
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
