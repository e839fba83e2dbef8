// Package observe lets adapters such as the console watch a running bus,
// without that becoming public API.
package observe

import (
	"log/slog"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// Bus is a running bus as adapters see it.
type Bus struct {
	Store driver.Store
	// Clients describes every client, also those that run elsewhere, in order of name.
	Clients func() []manifest.Module
	// Client returns the *bus.Client of that name.
	Client func(name string) any
	// Now reads the bus's clock, which under bustest is the fake's.
	Now func() time.Time
	Log *slog.Logger
	// AddObserver adds an observer, until the returned function is called.
	AddObserver func(Observer) (remove func())
}

// Handle is embedded in bus.Bus. It has no exported field or method, so it
// adds nothing to that type's API.
type Handle struct{ bus Bus }

// NewHandle returns a handle through which [Of] finds the bus.
func NewHandle(b Bus) Handle { return Handle{b} }

func (h *Handle) observed() *Bus { return &h.bus }

// Of returns the adapters' view of a *bus.Bus.
func Of(b interface{ observed() *Bus }) *Bus { return b.observed() }

// Observer hears of events and attempts. Its methods run on publishers' and
// workers' goroutines, so they must be quick. An event's first attempt may be
// reported before its release.
type Observer interface {
	// Released gets the time as UnixNano. A staged event may be released long after it was published.
	Released(e *driver.Event, at int64)
	Attempted(Attempt)
}

// Attempt is a finished call of a handler.
type Attempt struct {
	Client     string
	Event      *driver.Event
	Number     int
	Start, End time.Time
	Outcome    Outcome
	Failure    driver.Failure // zero if the event was handled
}

// Outcome is what became of an event after an attempt.
type Outcome string

// The outcomes of an attempt.
const (
	Handled Outcome = "handled"
	Retried Outcome = "retried"
	Dead    Outcome = "dead"
	Dropped Outcome = "dropped"
)

// HandlingKey is the key under which a handler's context yields a [Handling].
type HandlingKey struct{}

// Handling says whose context this is.
type Handling struct {
	Client string
	Event  *driver.Event
}
