package main

import (
	"context"
	"fmt"
	"math"
	"time"
)

// throughput compares plugbus in memory with channels and with the other libraries.
func throughput(ctx context.Context, r *run) (*table, error) {
	rows := []struct {
		title                       string
		shape                       shape
		overChannels, overWatermill float64
	}{
		{"1 x 1", fanOut(1), 0.5, 30},
		{"1 x 3", fanOut(3), 1, 40},
		{"1 x 10", fanOut(10), 1.5, 50},
		{"1 x 100", fanOut(100), 3, 60},
		{"4 x 10, 10 topics", shape{publishers: 4, topics: 10, subscribers: 10}, 1.5, 40},
		{"100 sparse topics", sparse(100), 0.35, 20},
	}
	libraries := []peer{cskr(), asaskevich(), tailscale(), watermillChannel()}
	peers := append([]peer{plugbus(), channels()}, libraries...)

	costs := newTable("Nanoseconds for each event")
	for _, p := range peers {
		costs.header = append(costs.header, p.name)
	}
	costs.below = newTable("Speed of plugbus", "Over channels", "Over Watermill", "Over the fastest library")
	var groups []barGroup
	for _, row := range rows {
		if !r.wantsRow(row.title) {
			continue
		}
		took, err := r.race(ctx, row.shape, 200*time.Millisecond, peers...)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", row.title, err)
		}
		costs.addSamples(row.title, took)
		group := barGroup{title: row.title}
		for _, p := range peers {
			group.bars = append(group.bars, took["channels"].over(took[p.name]))
		}
		groups = append(groups, group)

		ours, lead := took["plugbus"], math.Inf(1)
		for _, p := range libraries {
			lead = min(lead, took[p.name].over(ours))
		}
		costs.below.add(row.title,
			atLeast(took["channels"].over(ours), row.overChannels, "×"),
			atLeast(took["Watermill"].over(ours), row.overWatermill, "×"),
			atLeast(lead, 1, "×"))
	}
	if r.rows != nil || r.peers != nil {
		return costs, nil
	}
	var err error
	costs.chart, err = barChart("Speed, with hand-written channels as 1 (higher is faster)", costs.header[1:], groups)
	return costs, err
}
