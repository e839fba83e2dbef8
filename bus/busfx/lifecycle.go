package busfx

import (
	"context"
	"sync"
	"time"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
)

// hooks keeps the bus's hook behind those of all modules.
//
// A module's constructor may run after Register's invoke, when something later
// needs it. fx cannot move a hook, so the bus's is then appended again, and only
// the last one acts.
type hooks struct {
	app fx.Lifecycle
	bus *bus.Bus

	mu       sync.Mutex
	last     int  // the number of the bus's hook that acts, from 1
	starting bool // fx runs no hook that is appended from now on
	stopped  bool
}

func newHooks(app fx.Lifecycle, b *bus.Bus) *hooks {
	h := &hooks{app: app, bus: b}
	// When a start fails, fx stops only the hooks before the failed one. This
	// one precedes the modules', so it closes the store then.
	app.Append(fx.Hook{OnStart: h.markStarting, OnStop: h.stop})
	return h
}

func (h *hooks) markStarting(context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.starting = true
	return nil
}

// Append implements fx.Lifecycle for the modules.
func (h *hooks) Append(hook fx.Hook) {
	h.app.Append(hook)
	h.mu.Lock()
	overtaken := h.last > 0 && !h.starting
	h.mu.Unlock()
	if overtaken {
		h.appendBus()
	}
}

func (h *hooks) appendBus() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last++
	number := h.last
	ifLast := func(step func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			if number != h.last { // fixed since the start
				return nil
			}
			return step(ctx)
		}
	}
	h.app.Append(fx.Hook{OnStart: ifLast(h.bus.Start), OnStop: ifLast(h.stop)})
}

// stop stops the bus, and reports the result only the first time.
func (h *hooks) stop(ctx context.Context) error {
	h.mu.Lock()
	again := h.stopped
	h.stopped = true
	h.mu.Unlock()
	if again {
		return nil
	}
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-time.Until(deadline)/5))
		defer cancel()
	}
	return h.bus.Stop(ctx)
}

func moduleLifecycle(_ fx.Lifecycle, w *wiring) (fx.Lifecycle, error) { return w.hooks, w.err }
