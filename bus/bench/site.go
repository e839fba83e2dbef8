package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/url"
	"slices"
	"time"

	"github.com/plugbus/plugbus/internal/shop/database"
)

// site is where a writer's database is.
type site struct {
	*engine
	delay time.Duration // of each request; with none there is no proxy
}

// turn is one writer on an empty database.
type turn struct {
	consumer
	db    scratch
	sink  *sink
	proxy *distance // or nil
	delay time.Duration
}

// moveAway begins the delay. The set-up before it is quicker without.
func (t *turn) moveAway() {
	if t.proxy != nil {
		t.proxy.setDelay(t.delay)
	}
}

// connect calls use with an empty database and its table, and removes them afterwards.
func (s site) connect(ctx context.Context, use func(*turn) error) (err error) {
	location, drop, err := s.create(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, drop()) }()
	t := &turn{delay: s.delay}
	t.sink, err = openSink(ctx, location)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.sink.close()) }()
	if s.delay > 0 {
		t.proxy, location, err = behindProxy(ctx, location)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, t.proxy.close()) }()
	}
	db, closeDB, err := database.Open(ctx, location)
	if err != nil {
		return err
	}
	t.db = scratch{db, location, closeDB}
	return errors.Join(use(t), closeDB())
}

// behindProxy starts a proxy for the server at the URL, and returns the URL that leads through it.
func behindProxy(ctx context.Context, location string) (*distance, string, error) {
	address, err := url.Parse(location)
	if err != nil {
		return nil, "", err
	}
	proxy, err := startDistance(ctx, address.Host)
	if err != nil {
		return nil, "", err
	}
	address.Host = proxy.address()
	return proxy, address.String(), nil
}

// play opens the writer for work that publishes that many events, and then checks their rows.
func (s site) play(ctx context.Context, w writer, events int, work func(*turn) error) error {
	return s.connect(ctx, func(t *turn) (err error) {
		t.consumer, err = w.open(ctx, t.db, t.sink)
		if err != nil {
			return err
		}
		err = work(t)
		// Closing comes before the check, so that it sees a late repeat too.
		err = errors.Join(err, t.close())
		if err != nil {
			return err
		}
		return t.sink.check(ctx, events)
	})
}

// drain returns the nanoseconds for each event of a backlog, until the last row is committed.
func (s site) drain(ctx context.Context, w writer, events int) (float64, error) {
	backlog := make([]order, events)
	for n := range backlog {
		backlog[n] = nthOrder(n)
	}
	var took time.Duration
	err := s.play(ctx, w, events, func(t *turn) error {
		for chunk := range slices.Chunk(backlog, 1000) {
			if err := t.publish(chunk); err != nil {
				return err
			}
		}
		t.moveAway()
		began := time.Now()
		if err := t.start(); err != nil {
			return err
		}
		err := t.sink.await(ctx, events)
		took = time.Since(began)
		return err
	})
	return float64(took) / float64(events), err
}

// idleLatency returns the median milliseconds from publishing a single event until its row is committed.
func (s site) idleLatency(ctx context.Context, w writer, events int) (float64, error) {
	const pause = 2 * polling
	var took sample
	err := s.play(ctx, w, events, func(t *turn) error {
		if err := t.start(); err != nil {
			return err
		}
		t.moveAway()
		for n := range events {
			time.Sleep(pause + rand.N(pause)) // random, so as not to fall in step with a poller
			began := time.Now()
			if err := t.publish([]order{nthOrder(n)}); err != nil {
				return err
			}
			if err := t.sink.await(ctx, n+1); err != nil {
				return err
			}
			took = append(took, milliseconds(time.Since(began)))
		}
		return nil
	})
	return took.median(), err
}

// roundTrip measures how far away the database is for a writer.
func (s site) roundTrip(ctx context.Context) (took time.Duration, err error) {
	err = s.connect(ctx, func(t *turn) (err error) {
		t.moveAway()
		took, err = roundTrip(ctx, t.db.DB)
		return err
	})
	return took, err
}

func milliseconds(span time.Duration) float64 { return float64(span) / float64(time.Millisecond) }
