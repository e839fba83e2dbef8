package busfx

import (
	"context"
	"fmt"

	"go.uber.org/fx"
	"go.uber.org/fx/fxevent"

	"github.com/plugbus/plugbus/bus"
)

// builtSoFar is what failureLogger needs of an app. Its fields are nil until the
// bus is built. The logger cannot ask fx for the bus, as that would build the bus
// and its store before fx has a log.
type builtSoFar struct {
	bus       *bus.Bus
	inventory *inventory
}

// failureLogger wraps fx's logger, to stop the bus and to log a remedy when an
// invoke fails fx.New.
type failureLogger struct {
	next  fxevent.Logger
	built *builtSoFar // nil if Register refused the modules
}

// LogEvent implements fxevent.Logger.
func (l failureLogger) LogEvent(event fxevent.Event) {
	invoked, ok := event.(*fxevent.Invoked)
	if ok && invoked.Err != nil && l.built != nil && l.built.bus != nil {
		l.stopBus()
		event = l.withRemedy(*invoked)
	}
	l.next.LogEvent(event)
}

// stopBus closes the store, because no OnStop hook of this app will ever run.
func (l failureLogger) stopBus() {
	ctx, cancel := context.WithTimeout(context.Background(), fx.DefaultTimeout)
	defer cancel()
	_ = l.built.bus.Stop(ctx) // it could add only that the bus was never started
}

// withRemedy says what to do about a publisher that is needed outside its module,
// because fx suggests providing one. The invoke may have failed for another
// reason, so fx's error comes first, on a line of its own.
func (l failureLogger) withRemedy(failed fxevent.Invoked) *fxevent.Invoked {
	publisher := l.built.inventory.misplacedPublisher()
	if publisher != nil {
		failed.Err = fmt.Errorf("%w\nbusfx: only a module that declares the topic gets a %v; move the constructor that needs it into that module's busfx.NewModule", failed.Err, publisher)
	}
	return &failed
}
