package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"sync"
	"time"
)

// allocations splits an event's allocations into those of its publish and those
// of each delivery, by the difference between one subscriber and ten.
func allocations(ctx context.Context, r *run) (*table, error) {
	with := func(name string, subscribers int) trial {
		return trial{name, func() (float64, error) {
			c, err := exchange(ctx, plugbus(), fanOut(subscribers), r.count(300_000))
			return c.allocations, err
		}}
	}
	got, err := r.inTurns(with("one", 1), with("ten", 10))
	if err != nil {
		return nil, err
	}
	delivery := (got["ten"].median() - got["one"].median()) / 9
	// A difference of measurements is good to two decimals at best.
	publish := math.Round(100*(got["one"].median()-delivery)) / 100
	t := newTable("Allocations", "Measured")
	t.add("For each publish", atMost(publish, 1, ""))
	t.add("For each delivery", verdict(delivery, "<", 0.1, "", delivery < 0.1))
	return t, nil
}

// backlog weighs queued events, and what remains of them once they are handled.
func backlog(ctx context.Context, r *run) (*table, error) {
	events := min(r.count(500_000), almostFull)
	payload := float64(reflect.TypeFor[order]().Size())
	t := newTable("Subscribers", "Bytes for each queued event, beyond its payload", "Still held after the drain")
	for _, subscribers := range []int{1, 3, 10} {
		var each, kept sample
		for range r.rounds {
			queued, drained, err := weighBacklog(ctx, plugbus(), fanOut(subscribers), events)
			if err != nil {
				return nil, err
			}
			each, kept = append(each, queued/float64(events)-payload), append(kept, 100*max(0, drained)/queued)
		}
		t.add(fmt.Sprint(subscribers), atMost(each.median(), float64(200+16*subscribers), ""), atMost(kept.median(), 1, "%"))
	}
	return t, nil
}

// weighBacklog returns by how many bytes the heap has grown when that many
// events wait for blocked handlers, and when they have all been handled.
func weighBacklog(ctx context.Context, p peer, s shape, events int) (queued, drained float64, err error) {
	const settling = 50 * time.Millisecond // for workers to read ahead, or to fall idle
	each := max(1, events/s.publishers)
	l := newLedger(s, each, false)
	var gate sync.WaitGroup
	gate.Add(1)
	sys, err := p.open(ctx, s, preceded(l.handlers, gate.Wait))
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, sys.close(), l.err()) }()

	empty := liveHeap()
	err = publishAll(sys, s, each)
	time.Sleep(settling)
	queued = liveHeap() - empty
	gate.Done()
	if err != nil {
		return 0, 0, err
	}
	err = l.wait(ctx)
	time.Sleep(settling)
	return queued, liveHeap() - empty, err
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the first only moves what sync.Pools hold to their victim caches
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
