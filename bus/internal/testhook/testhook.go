// Package testhook is how bustest takes control of a bus. No app can name its
// types, so in production every hook is off.
package testhook

import (
	"log/slog"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

// Hooks replace the surroundings of a bus. With them, a subscription also needs
// no publisher, as the test plays the absent modules.
type Hooks struct {
	Store    driver.Store     // replaces the app's store
	Logger   *slog.Logger     // replaces slog.Default under busfx
	Observer observe.Observer // sees the bus from its first event
	Now      func() time.Time // replaces the clock
	// MaxAttempts lowers every client's Retry.Attempts, for the attempt that has just failed.
	MaxAttempts func() int
}

// Handle is embedded in bus.Store. It has no exported field or method, so it
// adds nothing to that type's API.
type Handle struct{ hooks *Hooks }

func (h *Handle) testHandle() *Handle { return h }

type holder interface{ testHandle() *Handle }

// Install makes the bus that gets this *bus.Store use the hooks.
func Install(store holder, hooks *Hooks) { store.testHandle().hooks = hooks }

// Of returns the hooks of a *bus.Store, or nil.
func Of(store holder) *Hooks { return store.testHandle().hooks }
