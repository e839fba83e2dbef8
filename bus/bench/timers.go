package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/plugbus/plugbus/bus"
)

// timerFigures is what one bus does with some number of timers pending. Events and timers are in nanoseconds for each.
type timerFigures struct {
	events, timers sample
	stats          float64 // milliseconds for a call that has to count
}

// pendingTimers measures a bus without timers, and then with a million.
func pendingTimers(ctx context.Context, r *run) (*table, error) {
	pending := r.count(1_000_000)
	t := newTable("None pending, and "+humanize.Comma(int64(pending)), "Events a second", "Their cost",
		"Timers set and cancelled a second", "Their cost", "Milliseconds for Stats")
	for _, store := range smallStores() {
		if !r.wantsPeer(store.name) {
			continue
		}
		var none, many timerFigures
		err := store.use(ctx, func(app *smallApp) (err error) {
			none, err = app.measure(ctx, r, 0)
			if err == nil {
				many, err = app.measure(ctx, r, pending)
			}
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", store.name, err)
		}
		t.add(store.name,
			fmt.Sprintf("%v and %v", none.events.perSecond(), many.events.perSecond()), atMost(many.events.over(none.events), flat, "×"),
			fmt.Sprintf("%v and %v", none.timers.perSecond(), many.timers.perSecond()), times(many.timers.over(none.timers)),
			number(none.stats)+" and "+number(many.stats))
	}
	return t, nil
}

func (a *smallApp) setTimer(ctx context.Context, n int, suffix string) (name string, err error) {
	name = "order " + strconv.Itoa(n) + suffix
	return name, a.publisher.Publish(ctx, nthOrder(n), bus.Timer(name), bus.After(time.Hour+time.Duration(n)*time.Second))
}

// measure first sets that many timers.
func (a *smallApp) measure(ctx context.Context, r *run, pending int) (figures timerFigures, err error) {
	err = a.fill(ctx, pending, func(ctx context.Context, n int) error {
		_, err := a.setTimer(ctx, n, "")
		return err
	})
	if err != nil {
		return figures, err
	}
	publish := func(n int) error { return a.publisher.Publish(ctx, nthOrder(n)) }
	setAndCancel := func(n int) error {
		name, err := a.setTimer(ctx, n*7919%1_000_000, " again") // all over the indexes
		return errors.Join(err, a.publisher.Cancel(ctx, name))
	}
	took, err := r.inTurns(
		trial{"events", func() (float64, error) { return a.repeat(ctx, r.duration(durableTurn), publish, 1) }},
		trial{"timers", func() (float64, error) { return a.repeat(ctx, r.duration(durableTurn), setAndCancel, 0) }})
	if err != nil {
		return figures, err
	}

	began := time.Now()
	stats, err := a.bus.Stats(ctx)
	if err == nil && stats[0].Timers != pending {
		err = fmt.Errorf("%d timers are pending, not %d", stats[0].Timers, pending)
	}
	return timerFigures{events: took["events"], timers: took["timers"], stats: milliseconds(time.Since(began))}, err
}
