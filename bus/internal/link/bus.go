package link

import (
	"time"

	"github.com/plugbus/plugbus/bus/internal/seam"
)

// Bus is a running bus as adapters see it.
type Bus struct {
	Store seam.Store
	// Clients describes every client, those that run elsewhere too, by name.
	Clients func() []Manifest
	// Tap adds an observer, until the returned function is called.
	Tap func(Tap) (remove func())
}

// Tap observes a bus. Its methods run on publishers' and workers' goroutines,
// so they must be quick. An event's first attempt may be reported before its release.
type Tap interface {
	Released(*seam.Event)
	Attempted(Attempt)
}

// Attempt is a finished call of a handler.
type Attempt struct {
	Client     string
	Event      *seam.Event
	Number     int
	Start, End time.Time
	Outcome    Outcome
	Failure    seam.Failure // zero if the event was handled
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
	Event  *seam.Event
}
