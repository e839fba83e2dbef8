package main

import (
	"context"
	"slices"
)

// almostFull is a backlog just short of the default MaxBacklog.
const almostFull = 1_000_000

// stuck compares three working subscribers with two, beside a third that never returns.
func stuck(ctx context.Context, r *run) (*table, error) {
	events := min(r.count(almostFull), almostFull)
	took, err := r.inTurns(
		timed(ctx, "working", plugbus(), fanOut(3), events),
		timed(ctx, "stuck", withStuckSubscriber(plugbus()), fanOut(2), events))
	if err != nil {
		return nil, err
	}
	t := newTable("Three subscribers", "Nanoseconds for each event", "Speed kept")
	t.add("All working", took["working"].String(), blank)
	t.add("One stuck", took["stuck"].String(), atLeast(100*took["working"].over(took["stuck"]), 80, "%"))
	return t, nil
}

// withStuckSubscriber adds one whose handler blocks until the system is closed.
func withStuckSubscriber(p peer) peer {
	return peer{name: p.name, open: func(ctx context.Context, s shape, handlers []handler) (system, error) {
		release := make(chan struct{})
		s.subscribers++
		sys, err := p.open(ctx, s, append(slices.Clip(handlers), func(order) { <-release }))
		return system{publish: sys.publish, close: func() error {
			close(release)
			return sys.close()
		}}, err
	}}
}
