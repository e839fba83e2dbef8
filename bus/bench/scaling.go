package main

import (
	"context"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus"
)

// flat is how much dearer an event may get in a job ten times the size.
const flat = 1.25

// flatness compares an event's cost in a job with that in one ten times as large.
func flatness(ctx context.Context, r *run) (*table, error) {
	type job struct {
		shape  shape
		events int
	}
	onAll := func(topics int) shape { return shape{publishers: 1, topics: topics, subscribers: 3} }
	rows := []struct {
		title        string
		small, large job
	}{
		{"200,000 to 2,000,000 events, 3 subscribers", job{fanOut(3), 200_000}, job{fanOut(3), 2_000_000}},
		{"100 to 1,000 topics, 3 subscribers on all", job{onAll(100), 500_000}, job{onAll(1000), 500_000}},
		{"100 to 1,000 sparse topics", job{sparse(100), 500_000}, job{sparse(1000), 500_000}},
	}
	t := newTable("Nanoseconds for each event", "Small", "Large", "Growth")
	for _, row := range rows {
		if !r.wantsRow(row.title) {
			continue
		}
		took, err := r.inTurns(
			timed(ctx, "small", plugbus(), row.small.shape, r.count(row.small.events)),
			timed(ctx, "large", plugbus(), row.large.shape, r.count(row.large.events)))
		if err != nil {
			return nil, err
		}
		t.add(row.title, took["small"].String(), took["large"].String(), atMost(took["large"].over(took["small"]), flat, "×"))
	}
	return t, nil
}

func byItem(o order) string { return o.Item }
func byShop(o order) string { return o.Shop }

// workers measures one client with a slow handler, as it gets more workers.
func workers(ctx context.Context, r *run) (*table, error) {
	keys := shape{publishers: 1, topics: r.count(256), subscribers: 1}
	counts := []int{1, 4, 16, 64}
	var trials []trial
	for _, n := range counts {
		p := peer{name: fmt.Sprint(n), open: wiring{client: bus.ClientOptions{Workers: n}, key: byItem}.open}
		trials = append(trials, timed(ctx, p.name, slowed(p, time.Millisecond), keys, n*keys.topics))
	}
	took, err := r.inTurns(trials...)
	if err != nil {
		return nil, err
	}
	t := newTable("Workers", "Events a second", "Share of linear growth")
	t.add("1", took["1"].perSecond().String(), blank)
	for _, n := range counts[1:] {
		name := fmt.Sprint(n)
		t.add(name, took[name].perSecond().String(), atLeast(100*took["1"].over(took[name])/float64(n), 80, "%"))
	}
	return t, nil
}

// slowed makes every handler sleep first.
func slowed(p peer, delay time.Duration) peer {
	return peer{name: p.name, open: func(ctx context.Context, s shape, handlers []handler) (system, error) {
		return p.open(ctx, s, preceded(handlers, func() { time.Sleep(delay) }))
	}}
}
