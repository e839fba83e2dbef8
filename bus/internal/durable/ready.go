package durable

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// readiness is what the store has last learnt of its database. Base.mu guards it.
type readiness struct {
	probe      *probe    // the one under way, or nil
	probeErr   error     // from the latest that has ended
	answeredAt time.Time // when the database last answered WatchDatabase

	outage   error // from the latest statement that met one. A probe only reads, so it would miss a full disk.
	outageAt time.Time
}

// probe is one query of the database, which concurrent calls of Ready share.
// It has a goroutine of its own, as some drivers ignore a context when the server hangs.
type probe struct {
	connected atomic.Bool
	overdue   atomic.Bool // Ready has failed for want of its answer, so a pool that fills up later is no excuse
	done      chan struct{}
}

// Ready implements driver.Prober.
func (b *Base) Ready(ctx context.Context) error {
	p := b.startProbe()
	done := notify.Wait(ctx, p.done, connectionWait)
	if !done && !b.waitsForPool(p) {
		done = notify.Wait(ctx, p.done, answerWait)
		if !done && !b.waitsForPool(p) {
			if ctx.Err() == nil {
				p.overdue.Store(true)
			}
			return fmt.Errorf("the database does not answer in time; check its server and the network: %w", cmp.Or(ctx.Err(), context.DeadlineExceeded))
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	r := &b.readiness
	silence := time.Since(r.answeredAt)
	switch {
	case r.probeErr != nil:
		return fmt.Errorf("checking the database: %w", r.probeErr)
	case time.Since(r.outageAt) < outageMemory:
		return fmt.Errorf("the database has just failed: %w", r.outage)
	case !done && !b.DB.OneWriter && silence > b.DB.LeaseLength:
		// A server that hangs keeps every connection busy too, and only time tells the two apart.
		// A database with one writer is a local file, where a long transaction is the likelier cause.
		return fmt.Errorf("no connection to the database has been free for %v; either it hangs, or the pool is too small", silence.Round(time.Second))
	}
	return nil
}

// waitsForPool reports whether a busy pool may be why the probe has no connection yet. A layered pool may always be busy.
func (b *Base) waitsForPool(p *probe) bool {
	return !p.connected.Load() && !p.overdue.Load() && (b.DB.Layered || b.DB.PoolIsBusy())
}

// startProbe returns the probe that is under way, or a new one.
func (b *Base) startProbe() *probe {
	b.mu.Lock()
	p := b.readiness.probe
	if p != nil {
		b.mu.Unlock()
		return p
	}
	p = &probe{done: make(chan struct{})}
	b.readiness.probe = p
	b.mu.Unlock()
	b.Go(func(ctx context.Context) { b.runProbe(ctx, p) })
	return p
}

// runProbe goes on until it has learnt something of the database, which a wait for a connection does not tell.
func (b *Base) runProbe(life context.Context, p *probe) {
	var err error
	for again := true; again; {
		connecting, cancel := context.WithTimeout(life, probeTimeout)
		err = b.DB.WithConn(connecting, func(conn sqldb.Conn) error {
			p.connected.Store(true)
			querying, cancel := context.WithTimeout(life, probeTimeout)
			defer cancel()
			return conn.CheckWritable(querying)
		})
		again = !p.connected.Load() && connecting.Err() != nil && life.Err() == nil
		cancel()
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.readiness.probe, b.readiness.probeErr = nil, err
	close(p.done)
}

// RecordFailure has Ready report the error of one of the store's statements, if the database has said that it is down or full.
func (b *Base) RecordFailure(err error) {
	if !sqldb.IsOutage(err) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readiness.outage, b.readiness.outageAt = err, time.Now()
}

func (b *Base) recordAnswer() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readiness.answeredAt = time.Now()
}
