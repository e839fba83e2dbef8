package main

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"
)

// run is how one section is to be measured.
type run struct {
	rounds      int
	scale       float64
	rows, peers *regexp.Regexp // nil for all
}

func (r *run) wantsRow(title string) bool { return r.rows == nil || r.rows.MatchString(title) }

func (r *run) wantsPeer(name string) bool { return r.peers == nil || r.peers.MatchString(name) }

// chosen returns the peers that the command line leaves in.
func (r *run) chosen(all ...peer) []peer {
	return slices.DeleteFunc(slices.Clone(all), func(p peer) bool { return !r.wantsPeer(p.name) })
}

func (r *run) count(full int) int { return max(1, int(float64(full)*r.scale)) }

func (r *run) duration(full time.Duration) time.Duration {
	return time.Duration(float64(full) * r.scale)
}

// trial is one way to get a figure.
type trial struct {
	name    string
	measure func() (float64, error)
}

// inTurns runs each trial once a round. Each round begins with another trial,
// so that a drift in the machine's speed touches all alike.
func (r *run) inTurns(trials ...trial) (map[string]sample, error) {
	samples := map[string]sample{}
	for round := range r.rounds {
		for i := range trials {
			t := trials[(round+i)%len(trials)]
			figure, err := t.measure()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", t.name, err)
			}
			samples[t.name] = append(samples[t.name], figure)
		}
	}
	return samples, nil
}

// race gives the peers the same work in turns, for about the given time each,
// and returns their nanoseconds for each event.
func (r *run) race(ctx context.Context, s shape, each time.Duration, peers ...peer) (map[string]sample, error) {
	var trials []trial
	for _, p := range r.chosen(peers...) {
		events, err := eventsFor(ctx, p, s, r.duration(each))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.name, err)
		}
		trials = append(trials, timed(ctx, p.name, p, s, events))
	}
	return r.inTurns(trials...)
}

// timed is a trial whose figure is nanoseconds for each event.
func timed(ctx context.Context, name string, p peer, s shape, events int) trial {
	return trial{name, func() (float64, error) {
		c, err := exchange(ctx, p, s, events)
		return c.nanoseconds, err
	}}
}

// eventsFor finds how many events keep the peer busy for about that long. Peers
// differ a thousandfold, so no one number suits all. It also warms the peer up.
func eventsFor(ctx context.Context, p peer, s shape, target time.Duration) (int, error) {
	return sizeFor(target, func(events int) (float64, error) {
		c, err := exchange(ctx, p, s, events)
		return c.nanoseconds, err
	})
}

// sizeFor finds how many events take about that long, given a way to measure the nanoseconds for each.
func sizeFor(target time.Duration, measure func(events int) (float64, error)) (int, error) {
	for events := 100; ; {
		nanoseconds, err := measure(events)
		if err != nil {
			return 0, err
		}
		// A short turn is mostly start-up, so only one of half the length is trusted.
		enough := max(1, int(float64(target)/max(1, nanoseconds)))
		if enough <= 2*events {
			return enough, nil
		}
		events = min(20*events, enough*6/10)
	}
}
