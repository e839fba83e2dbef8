package busfx

import (
	"context"
	"sync"
	"time"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
)

// hooks is the fx.Lifecycle that modules get. It makes the bus start after all
// their hooks, and so stop before them.
//
// A module's constructor may run after Register's invoke, when something later
// needs it. fx cannot move a hook, so the bus's hook is then appended again, and
// all copies but the last do nothing.
type hooks struct {
	app fx.Lifecycle
	bus *bus.Bus

	mu       sync.Mutex
	copies   int  // how often the bus's hook has been appended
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
	busIsNoLongerLast := h.copies > 0 && !h.starting
	h.mu.Unlock()
	if busIsNoLongerLast {
		h.appendBus()
	}
}

func (h *hooks) appendBus() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.copies++
	number := h.copies
	ifLast := func(step func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			if number != h.copies { // no lock: copies does not change once the app is starting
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
	alreadyStopped := h.stopped
	h.stopped = true
	h.mu.Unlock()
	if alreadyStopped {
		return nil
	}
	if deadline, ok := ctx.Deadline(); ok {
		// Keep a fifth of the time for the modules' OnStop hooks.
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-time.Until(deadline)/5))
		defer cancel()
	}
	return h.bus.Stop(ctx)
}

// moduleLifecycle decorates fx.Lifecycle within a module.
func moduleLifecycle(_ fx.Lifecycle, w *wiring) (fx.Lifecycle, error) { return w.hooks, w.err }
