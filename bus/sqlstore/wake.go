package sqlstore

import (
	"context"
	"time"
)

// bell wakes one goroutine. A ring is remembered until that goroutine listens.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// signal wakes all who wait at that moment. It needs store.mu.
type signal struct{ fired chan struct{} }

func (g *signal) fire() {
	if g.fired != nil {
		close(g.fired)
		g.fired = nil
	}
}

// await gives up s.mu until the signal fires, the context ends or the time has come.
func (s *store) await(ctx context.Context, g *signal, until time.Time) {
	if g.fired == nil {
		g.fired = make(chan struct{})
	}
	fired := g.fired
	s.mu.Unlock()
	defer s.mu.Lock()
	var timeUp <-chan time.Time
	if !until.IsZero() {
		timeUp = time.After(time.Until(until))
	}
	select {
	case <-fired:
	case <-ctx.Done():
	case <-timeUp:
	}
}
