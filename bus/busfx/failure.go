package busfx

import (
	"context"
	"fmt"
	"regexp"

	"go.uber.org/fx"
	"go.uber.org/fx/fxevent"

	"github.com/plugbus/plugbus/bus"
)

// madeBus holds an app's bus once there is one. The logger cannot ask fx for
// the bus, as that would build it, and the store, before fx has a log.
type madeBus struct{ bus *bus.Bus }

// failureWatch is fx's logger, the only part of an app that hears of a failed fx.New.
type failureWatch struct {
	log  fxevent.Logger
	made *madeBus
}

// LogEvent implements fxevent.Logger.
func (w failureWatch) LogEvent(event fxevent.Event) {
	if invoked, ok := event.(*fxevent.Invoked); ok && invoked.Err != nil {
		explained := *invoked
		explained.Err = explainMissingPublisher(invoked.Err)
		event = &explained
		if w.made != nil && w.made.bus != nil {
			// No hook of this app will ever run. What Stop could add, that the
			// bus was not started, follows from the failure.
			ctx, cancel := context.WithTimeout(context.Background(), fx.DefaultTimeout)
			defer cancel()
			_ = w.made.bus.Stop(ctx)
		}
	}
	w.log.LogEvent(event)
}

// explainMissingPublisher puts the remedy before fx's error, which suggests the wrong one.
func explainMissingPublisher(err error) error {
	match := regexp.MustCompile(`missing types?: (?:.*; )?(\*bus\.Publisher\[\S+\])`).FindStringSubmatch(err.Error())
	if match == nil {
		return err
	}
	return fmt.Errorf("busfx: only a module that declares the topic gets a %s; move the constructor that needs it into that module's busfx.NewModule: %w", match[1], err)
}
