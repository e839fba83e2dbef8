package busotel

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// counter keeps its own counts, and reports them when metrics are collected. The
// SDK's synchronous counter would check the attributes again for each operation.
type counter struct {
	mu  sync.Mutex
	all map[attribute.Distinct]*series
}

// series is the operations that have one set of attributes.
type series struct {
	count      atomic.Int64
	onCount    metric.ObserveOption
	onDuration []metric.RecordOption // a slice, which a variadic call would otherwise allocate
}

// described is a counter of the semantic conventions.
type described interface {
	Name() string
	Unit() string
	Description() string
}

func newCounter(meter metric.Meter, about described) (*counter, error) {
	c := &counter{all: map[attribute.Distinct]*series{}}
	instrument, err := meter.Int64ObservableCounter(about.Name(), metric.WithUnit(about.Unit()), metric.WithDescription(about.Description()))
	if err != nil {
		return nil, err
	}
	// A callback among the instrument's options would be ignored for a second bus on the same meter.
	_, err = meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, s := range c.all {
			if n := s.count.Load(); n > 0 {
				observer.ObserveInt64(instrument, n, s.onCount)
			}
		}
		return nil
	}, instrument)
	return c, err
}

func (c *counter) seriesOf(attributes ...attribute.KeyValue) *series {
	set := attribute.NewSet(slices.Clone(attributes)...) // which sorts them
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.all[set.Equivalent()] == nil {
		option := metric.WithAttributeSet(set)
		c.all[set.Equivalent()] = &series{onCount: option, onDuration: []metric.RecordOption{option}}
	}
	return c.all[set.Equivalent()]
}
