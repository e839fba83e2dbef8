package busfx

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"reflect"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/testhook"
)

func optionsType() reflect.Type { return reflect.TypeFor[bus.Options]() }

// optionsGiven tells zero options from absent ones, which an optional parameter
// cannot: fx can build an optionsGiven only if it has a bus.Options for the bus.
type optionsGiven struct{}

func newOptionsGiven(bus.Options) *optionsGiven { return &optionsGiven{} }

// settings is what the bus is built from.
type settings struct {
	fx.In
	// Options comes before Given: fx runs a decorator that has no provider
	// for an optional parameter, but not for newOptionsGiven's required one.
	Options bus.Options     `optional:"true"`
	Given   *optionsGiven   `optional:"true"`
	Zap     *zap.Logger     `optional:"true"`
	Fake    *testhook.Hooks `optional:"true"`

	App       *inventory
	Lifecycle fx.Lifecycle
}

func (s settings) hasOptions() bool { return s.Given != nil || !reflect.ValueOf(s.Options).IsZero() }

// busOptions returns the options for bus.New. It fails if the app has options that
// do not reach the bus, because running in memory instead would silently lose events.
func (s settings) busOptions() (bus.Options, error) {
	options := s.Options
	options.Logger = cmp.Or(options.Logger, toSlog(s.Zap))
	if s.Fake != nil {
		options.Logger = cmp.Or(options.Logger, s.Fake.Logger)
		testhook.Install(&options.Store, s.Fake)
	}

	// A private or named logger may be meant for something else, so this is no error.
	if options.Logger == nil && s.App.has(reflect.TypeFor[*zap.Logger]()) {
		slog.Warn("busfx: the bus cannot get the app's *zap.Logger and logs to log/slog; provide one with all that it needs, without a name or fx.Private, or set bus.Options.Logger")
	}
	if s.hasOptions() {
		return options, nil
	}

	log := cmp.Or(options.Logger, slog.Default())
	switch {
	case s.Fake != nil: // a module that is tested alone has no app to give it options
	case !s.App.complete:
		log.Warn("busfx: the bus got no bus.Options and runs in memory; if that is meant, add fx.Supply(bus.Options{})")
	case s.App.find(reflect.TypeFor[bus.Middleware]()) != nil:
		log.Warn("busfx: the bus runs without the app's bus.Middleware; provide a bus.Options that lists it")
	}
	return options, s.checkMemoryIsMeant()
}

// checkMemoryIsMeant returns an error if the app has options, or a store, that the bus did not get.
func (s settings) checkMemoryIsMeant() error {
	if s.App.has(optionsType()) {
		return explainAbsentOptions(s.App)
	}
	unused := cmp.Or(s.App.find(optionsType()), s.App.find(reflect.TypeFor[bus.Store]()))
	if unused != nil {
		return fmt.Errorf("busfx: the app provides a %v, but the bus reads only a bus.Options and so would run in memory; provide a bus.Options with its Store set", unused)
	}
	return nil
}

// checkDecorators refuses a decorator of bus.Options that cannot change the bus.
func checkDecorators(app *inventory) error {
	if len(app.optionsDecoratedIn) > 0 {
		return fmt.Errorf("busfx: fx.Module %q decorates or replaces bus.Options only for itself, so the bus would not get the change; move that fx.Decorate or fx.Replace beside busfx.Register", app.optionsDecoratedIn[0])
	}
	decorated := takes(app.decorators, optionsType()) && returns(app.decorators, optionsType())
	if decorated && !returns(app.constructors, optionsType()) {
		return errors.New("busfx: the app decorates bus.Options, which nothing provides; add fx.Supply(bus.Options{}), or use fx.Provide instead of fx.Decorate")
	}
	return nil
}

func explainAbsentOptions(app *inventory) error {
	missing, found := app.findMissing(optionsType())
	switch {
	case !found:
		return errors.New("busfx: the app's bus.Options cannot be built; " + checkVisibility)
	case missing == dependency{typ: optionsType()}:
		return errors.New("busfx: the app's bus.Options has a name or a group, or no provider, so the bus would not get it and would run in memory; provide it with neither")
	default:
		return fmt.Errorf("busfx: the app's bus.Options cannot be built, as nothing provides %s; add an fx.Provide or fx.Supply for it", missing)
	}
}
