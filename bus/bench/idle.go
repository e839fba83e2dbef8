package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime/debug"
	"time"
)

// idle measures a bus with nothing to do: how soon it wakes, and what it burns meanwhile.
func idle(ctx context.Context, r *run) (*table, error) {
	t := newTable("When idle", "plugbus", "channels", "Result")
	if title := "Latency, microseconds"; r.wantsRow(title) {
		got, err := r.latencies(ctx, fanOut(1), 200, time.Millisecond, time.Microsecond, plugbus(), channels())
		if err != nil {
			return nil, err
		}
		t.add(title, got["plugbus"].String(), got["channels"].String(), atMost(got["plugbus"].over(got["channels"]), 1.5, "×"))
	}
	if title := "CPU, microseconds a second"; r.wantsRow(title) {
		var trials []trial
		for _, p := range r.chosen(plugbus(), channels()) {
			trials = append(trials, trial{p.name, func() (float64, error) { return idleCPU(ctx, p, r.duration(time.Second)) }})
		}
		got, err := r.inTurns(trials...)
		if err != nil {
			return nil, err
		}
		// Channels use none, so their figure is what the runtime and the measuring cost.
		extra := max(0, got["plugbus"].median()-got["channels"].median())
		t.add(title, got["plugbus"].String(), got["channels"].String(), atMost(extra/1e4, 0.05, "% of a core"))
	}
	return t, nil
}

// latencies returns each peer's median latency from each round, in the given unit.
func (r *run) latencies(ctx context.Context, s shape, events int, pause, unit time.Duration, peers ...peer) (map[string]sample, error) {
	var trials []trial
	for _, p := range r.chosen(peers...) {
		trials = append(trials, trial{p.name, func() (float64, error) {
			took, err := latency(ctx, p, s, r.count(events), pause)
			return took.median() / float64(unit), err
		}})
	}
	return r.inTurns(trials...)
}

// latency publishes single events, and returns the nanoseconds from each
// call of publish to the start of its last handler.
func latency(ctx context.Context, p peer, s shape, events int, pause time.Duration) (took sample, err error) {
	arrivals := make(chan time.Time, s.subscribers)
	l := newLedger(s, events, p.unordered)
	var handlers []handler
	for _, check := range l.handlers {
		handlers = append(handlers, func(o order) {
			now := time.Now()
			check(o)
			select {
			case arrivals <- now:
			default: // a repeat, which the ledger reports
			}
		})
	}
	sys, err := p.open(ctx, s, handlers)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, sys.close(), l.err()) }()

	// One timer for all events keeps its cost out of their figures.
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errLost)
	defer cancel()
	for n := range events {
		time.Sleep(pause + rand.N(pause)) // random, so as not to fall in step with a poller
		began := time.Now()
		if err := sys.publish(0, order{"shop-0", "item-0", serial(0, 0, n)}); err != nil {
			return nil, err
		}
		var last time.Duration
		for range s.subscribers {
			select {
			case arrived := <-arrivals:
				last = max(last, arrived.Sub(began))
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		}
		took = append(took, float64(last))
	}
	return took, nil
}

// idleCPU returns the process's microseconds of CPU a second, just after 100 subscribers have had an event.
func idleCPU(ctx context.Context, p peer, span time.Duration) (used float64, err error) {
	s := fanOut(100)
	l := newLedger(s, 1, p.unordered)
	sys, err := p.open(ctx, s, l.handlers)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, sys.close(), l.err()) }()
	if err := publishAll(sys, s, 1); err != nil {
		return 0, err
	}
	if err := l.wait(ctx); err != nil {
		return 0, err
	}
	debug.FreeOSMemory() // or the runtime does it in the background, during the measurement
	time.Sleep(span / 20)

	before, err := cpuTime()
	if err != nil {
		return 0, err
	}
	time.Sleep(span)
	after, err := cpuTime()
	return float64((after - before).Microseconds()) / span.Seconds(), err
}
