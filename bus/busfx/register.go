package busfx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/link"
	"github.com/plugbus/plugbus/bus/internal/standin"
)

// Register provides a *bus.Bus with the modules on it. An app calls it once.
//
// If the app provides [bus.Options], they configure the bus. If it provides a
// *zap.Logger, that gets fx's log and, unless the options name another, the
// bus's; otherwise both go to log/slog. fx's routine lines are at debug level,
// and an fx.WithLogger after Register sends them elsewhere.
//
// If fx.New fails, the bus is stopped and its store closed. fx tells only its
// logger of that failure, so an app with its own fx.WithLogger goes without this.
func Register(modules ...Module) fx.Option {
	modules = slices.Clone(modules)
	scopes, err := scopesOf(modules)
	if err != nil {
		return fx.Options(fx.WithLogger(newFxLogger), fx.Error(err))
	}
	return fx.Options(
		fx.WithLogger(newFxLogger),
		// A second Register fails here, and fx's error quotes the name.
		fx.Supply(fx.Annotated{Name: "an app calls busfx.Register once; pass all the modules to that call", Target: once{}}),
		fx.Provide(
			func() *madeBus { return &madeBus{} },
			func(options bus.Options) *builtOptions { return &builtOptions{options} },
			func(p wiringParams) *wiring { return newWiring(p, modules) },
			func(w *wiring) (*bus.Bus, error) { return w.bus, w.err },
		),
		// Inner modules are invoked in order and before the root, so these two enclose the modules'.
		fx.Module("busfx", fx.Invoke(func(w *wiring) error { return w.err })),
		fx.Options(scopes...),
		fx.Module("busfx", fx.Invoke(func(w *wiring) { w.hooks.appendBus() })),
	)
}

type once struct{}

// scopesOf tries the manifests on a spare bus before fx sees the modules, as fx
// would stumble over one that is listed twice with an error of its own.
func scopesOf(modules []Module) ([]fx.Option, error) {
	spare, err := bus.New(bus.Options{})
	if err != nil {
		return nil, err
	}
	var mistakes []error
	for _, m := range modules {
		_, err := spare.Register(m.manifest)
		mistakes = append(mistakes, err)
	}
	if err := errors.Join(mistakes...); err != nil {
		return nil, err
	}

	var scopes []fx.Option
	for _, m := range modules {
		if !m.elsewhere {
			mistakes = append(mistakes, m.undeclared(modules)...)
			scopes = append(scopes, m.scope())
		}
	}
	return scopes, errors.Join(mistakes...)
}

// wiring is one app's bus with its modules registered.
type wiring struct {
	bus     *bus.Bus
	clients map[*bus.Manifest]*bus.Client
	hooks   *hooks

	// err is kept for an invoke to return: fx wraps a constructor's error in a
	// trace of the functions that needed it.
	err error
}

// builtOptions tells options that are zero from those that fx could not build.
type builtOptions struct{ bus.Options }

type wiringParams struct {
	fx.In
	Lifecycle fx.Lifecycle
	Made      *madeBus
	Graph     fx.DotGraph
	Options   *builtOptions `optional:"true"`
	Zap       *zap.Logger   `optional:"true"`
	Fake      standin.Fake  `optional:"true"`
}

func newWiring(p wiringParams, modules []Module) *wiring {
	var options bus.Options
	if p.Options != nil {
		options = p.Options.Options
	} else if err := checkMemoryIsMeant(p.Graph); err != nil {
		return &wiring{err: err}
	}
	options.Logger = cmp.Or(options.Logger, toSlog(p.Zap), p.Fake.Logger)
	if p.Fake.Store != nil {
		*link.Inside(&options.Store) = p.Fake.Store
	}
	w := &wiring{clients: map[*bus.Manifest]*bus.Client{}}
	if w.bus, w.err = bus.New(options); w.err != nil {
		return w
	}
	for _, m := range modules {
		if m.elsewhere {
			w.err = w.bus.RegisterElsewhere(m.manifest)
		} else {
			w.clients[m.manifest], w.err = w.bus.Register(m.manifest)
		}
		if w.err != nil {
			// No hook of this app will ever run.
			w.err = errors.Join(w.err, w.bus.Stop(context.Background()))
			return w
		}
	}
	p.Made.bus = w.bus
	w.hooks = newHooks(p.Lifecycle, w.bus)
	return w
}

// checkMemoryIsMeant looks for options that went astray, as falling back on
// memory would quietly cost a durable app its events.
func checkMemoryIsMeant(graph fx.DotGraph) error {
	options := reflect.TypeFor[bus.Options]()
	switch missing := whyAbsent(graph, options); {
	case missing == "":
		return errors.New("busfx: the app's bus.Options cannot be built; " + outOfReach)
	case missing != options.String():
		return fmt.Errorf("busfx: the app's bus.Options cannot be built, as nothing provides %s; add an fx.Provide or fx.Supply for it", missing)
	case strings.Contains(string(graph), "\n\t\t\""+options.String()+"["):
		return errors.New("busfx: the app's bus.Options has a name or a group, so the bus would not get it and would run in memory; provide it without")
	}
	for _, stray := range []reflect.Type{reflect.TypeFor[*bus.Options](), reflect.TypeFor[bus.Store]()} {
		if whyAbsent(graph, stray) != stray.String() {
			return fmt.Errorf("busfx: the app provides a %v, but the bus reads only a bus.Options and so would run in memory; provide a bus.Options with its Store set", stray)
		}
	}
	return nil
}
