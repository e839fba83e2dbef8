package busotel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/plugbus/plugbus/bus"
)

// statsTimeout is half of Prometheus's default scrape timeout, so that a store
// that hangs does not take the app's other metrics with it.
const statsTimeout = 5 * time.Second

// Observe reports the state of the bus's queues, from one call of
// [bus.Bus.Stats] for each collection. Unregister the result before closing the
// store's database.
func Observe(b *bus.Bus, options Options) (metric.Registration, error) {
	g := gauges{meter: options.meter()}
	g.alertGauge("plugbus.backlog", "{event}", "Events that are due and not yet handled.",
		func(s bus.Stats) float64 { return float64(s.Backlog) })
	g.alertGauge("plugbus.backlog.limit", "{event}", "The client's MaxBacklog, which dead letters count against too.",
		func(s bus.Stats) float64 { return float64(s.MaxBacklog) })
	g.alertGauge("plugbus.backlog.age", "s", "How long the oldest event of the backlog has waited.",
		func(s bus.Stats) float64 { return s.OldestAge.Seconds() })
	g.alertGauge("plugbus.waiting", "{event}", "Events of the backlog that have failed, or got RetryAfter, and will be tried again.",
		func(s bus.Stats) float64 { return float64(s.Waiting) })
	g.alertGauge("plugbus.dead_letters", "{event}", "Dead letters that await a redrive or a discard.",
		func(s bus.Stats) float64 { return float64(s.Dead) })
	g.alertGauge("plugbus.paused", "{client}", "1 if delivery to the client is paused.",
		func(s bus.Stats) float64 { return oneIf(s.Paused) })
	g.alertGauge("plugbus.stuck", "{client}", "1 if a handler in this process has run for over 30 seconds.",
		func(s bus.Stats) float64 { return oneIf(s.Stuck) })
	g.alertGauge("plugbus.probing", "{client}", "1 if so many events have failed in a row in this process that new ones start only as probes.",
		func(s bus.Stats) float64 { return oneIf(s.Probing) })
	g.alertGauge("plugbus.orphaned_topics", "{topic}", "Topics stored for the client that no code subscribes to any more.",
		func(s bus.Stats) float64 { return float64(len(s.Orphaned)) })
	g.gauge("plugbus.timers", "{event}", "Timers that the client has set, and that are still pending.",
		func(s bus.Stats) float64 { return float64(s.Timers) })
	g.gauge("plugbus.off", "{client}", "1 if the module is switched off.",
		func(s bus.Stats) float64 { return oneIf(s.Off) })
	g.counter("plugbus.retries", "{attempt}", "Failed attempts in this process that were given another, also by RetryAfter.",
		func(s bus.Stats) float64 { return float64(s.Retried) })
	g.counter("plugbus.dropped", "{event}", "Events lost in this process to AtMostOnce, PerProcess, Unsubscribe, Discard or Forget.",
		func(s bus.Stats) float64 { return float64(s.Dropped) })
	up, err := g.meter.Float64ObservableGauge("plugbus.store.up", metric.WithUnit("{store}"),
		metric.WithDescription("1 if the state of the queues could be read."))
	if err := errors.Join(g.err, err); err != nil {
		return nil, fmt.Errorf("busotel: creating the metrics: %w", err)
	}

	observed := []metric.Observable{up}
	for _, r := range g.readings {
		observed = append(observed, r.instrument)
	}
	return g.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, statsTimeout)
		defer cancel()
		all, err := b.Stats(ctx)
		o.ObserveFloat64(up, oneIf(err == nil))
		if err != nil {
			otel.Handle(err) // returned, it would fail the whole collection
		}
		for _, stats := range all {
			client := metric.WithAttributes(clientKey.String(stats.Client))
			for _, r := range g.readings {
				if !stats.Off || !r.forAlerts {
					o.ObserveFloat64(r.instrument, r.read(stats), client)
				}
			}
		}
		return nil
	}, observed...)
}

// gauges gathers the instruments that have a value for each client.
type gauges struct {
	meter    metric.Meter
	readings []reading
	err      error
}

type reading struct {
	instrument metric.Float64Observable
	read       func(bus.Stats) float64
	forAlerts  bool
}

// alertGauge is gauge for a value that alerts go by. A module that is off needs no attention, so it has none.
func (g *gauges) alertGauge(name, unit, description string, read func(bus.Stats) float64) {
	g.gauge(name, unit, description, read)
	g.readings[len(g.readings)-1].forAlerts = true
}

func (g *gauges) gauge(name, unit, description string, read func(bus.Stats) float64) {
	instrument, err := g.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	g.readings, g.err = append(g.readings, reading{instrument: instrument, read: read}), errors.Join(g.err, err)
}

func (g *gauges) counter(name, unit, description string, read func(bus.Stats) float64) {
	instrument, err := g.meter.Float64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	g.readings, g.err = append(g.readings, reading{instrument: instrument, read: read}), errors.Join(g.err, err)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
