package busfx

import (
	"context"
	"errors"
	"slices"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
)

// Register provides a *bus.Bus with the modules on it. An app calls it once.
//
// If the app provides [bus.Options], they configure the bus. Options that the bus
// cannot get, such as private or named ones, fail fx.New. If the app provides a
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
			func() *builtSoFar { return &builtSoFar{} },
			newInventory,
			newOptionsGiven,
			func(s settings, built *builtSoFar) *wiring { return newWiring(s, built, modules) },
			func(w *wiring) (*bus.Bus, error) { return w.bus, w.err },
		),
		// Inner modules are invoked in order and before the root, so these two enclose the modules'.
		fx.Module("busfx", fx.Invoke(checkDecorators, func(w *wiring) error { return w.err })),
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

func newWiring(s settings, built *builtSoFar, modules []Module) *wiring {
	options, err := s.busOptions()
	if err != nil {
		return &wiring{err: err}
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
	built.bus = w.bus
	built.inventory = s.App
	w.hooks = newHooks(s.Lifecycle, w.bus)
	return w
}
