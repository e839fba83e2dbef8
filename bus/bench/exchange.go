package main

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
)

// cost is what one event took, with all its deliveries.
type cost struct{ nanoseconds, allocations float64 }

// exchange sends at least that many events through a fresh system, and measures
// from the first publish until the last handler has run.
func exchange(ctx context.Context, p peer, s shape, events int) (cost, error) {
	streams := s.publishers * s.topics
	each := (events + streams - 1) / streams
	l := newLedger(s, each, p.unordered)
	sys, err := p.open(ctx, s, l.handlers)
	if err != nil {
		return cost{}, err
	}

	var before, after runtime.MemStats
	runtime.GC() // so that no system pays for the garbage of the one before
	runtime.ReadMemStats(&before)
	began := time.Now()
	if err = publishAll(sys, s, each); err == nil {
		err = l.wait(ctx)
	}
	elapsed := time.Since(began)
	runtime.ReadMemStats(&after)

	// The ledger is read after close, so that a late repeat is a fault too.
	err = errors.Join(err, sys.close(), l.err())
	total := float64(each * streams)
	return cost{float64(elapsed) / total, float64(after.Mallocs-before.Mallocs) / total}, err
}

// publishAll has every publisher send that many events on each topic.
func publishAll(sys system, s shape, each int) error {
	items := numbered("item-", s.topics)
	failures := make([]error, s.publishers)
	var publishers sync.WaitGroup
	for publisher, shop := range numbered("shop-", s.publishers) {
		publishers.Go(func() {
			for n := range each {
				for topic, item := range items {
					if err := sys.publish(topic, order{shop, item, serial(topic, publisher, n)}); err != nil {
						failures[publisher] = err
						return
					}
				}
			}
		})
	}
	publishers.Wait()
	return errors.Join(failures...)
}
