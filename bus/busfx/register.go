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
// If fx.New fails, the bus is stopped and its store closed. The fx logger that
// Register installs does that, so an app with its own fx.WithLogger goes without it.
func Register(modules ...Module) fx.Option {
	modules = slices.Clone(modules)
	fxModules, err := toFxModules(modules)
	if err != nil {
		return fx.Options(fx.WithLogger(newFxLogger), fx.Error(err))
	}
	return fx.Options(
		fx.WithLogger(newFxLogger),
		// A second Register fails here, and fx's error quotes the name.
		fx.Supply(fx.Annotated{Name: "an app calls busfx.Register once; pass all the modules to that call", Target: registered{}}),
		fx.Provide(
			func() *builtSoFar { return &builtSoFar{} },
			newInventory,
			newOptionsGiven,
			func(s settings, built *builtSoFar) *wiring { return newWiring(s, built, modules) },
			func(w *wiring) (*bus.Bus, error) { return w.bus, w.err },
		),
		// fx runs the invokes of inner modules in order, and before the root's. So the
		// checks run before any module's invoke, and the bus's hook is appended after all.
		fx.Module("busfx", fx.Invoke(checkDecorators, func(w *wiring) error { return w.err })),
		fx.Options(fxModules...),
		fx.Module("busfx", fx.Invoke(func(w *wiring) { w.hooks.appendBus() })),
	)
}

// registered marks an app that has called Register.
type registered struct{}

// toFxModules checks the modules, and returns those that run in this process.
// It first registers the manifests on a throwaway bus, because fx would report a
// module that is listed twice with a less helpful error.
func toFxModules(modules []Module) ([]fx.Option, error) {
	throwaway, err := bus.New(bus.Options{})
	if err != nil {
		return nil, err
	}
	var mistakes []error
	for _, m := range modules {
		_, err := throwaway.Register(m.manifest)
		mistakes = append(mistakes, err)
	}
	if err := errors.Join(mistakes...); err != nil {
		return nil, err
	}

	var fxModules []fx.Option
	for _, m := range modules {
		if !m.elsewhere && !m.off {
			mistakes = append(mistakes, m.undeclaredPublishers(modules)...)
			fxModules = append(fxModules, m.fxModule())
		}
	}
	return fxModules, errors.Join(mistakes...)
}

// wiring is one app's bus with its modules registered.
type wiring struct {
	bus     *bus.Bus
	clients map[*bus.Manifest]*bus.Client
	hooks   *hooks

	// err is returned by an invoke, whose error fx passes on as it is. fx would
	// wrap a constructor's error in a trace of the functions that needed it.
	err error
}

func newWiring(s settings, built *builtSoFar, modules []Module) *wiring {
	options, err := s.busOptions()
	if err != nil {
		return &wiring{err: err}
	}
	w := &wiring{clients: map[*bus.Manifest]*bus.Client{}}
	w.bus, w.err = bus.New(options)
	if w.err != nil {
		return w
	}
	for _, m := range modules {
		switch {
		case m.off:
			w.err = w.bus.RegisterOff(m.manifest)
		case m.elsewhere:
			w.err = w.bus.RegisterElsewhere(m.manifest)
		default:
			w.clients[m.manifest], w.err = w.bus.Register(m.manifest)
		}
		if w.err != nil {
			// Close the store now, because no OnStop hook of this app will ever run.
			w.err = errors.Join(w.err, w.bus.Stop(context.Background()))
			return w
		}
	}
	built.bus = w.bus
	built.inventory = s.App
	w.hooks = newHooks(s.Lifecycle, w.bus)
	return w
}
