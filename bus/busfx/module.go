package busfx

import (
	"reflect"
	"slices"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// Module is a manifest with the fx options that build its services. It never
// changes, so many apps can share one.
type Module struct {
	manifest  *bus.Manifest
	options   []fx.Option
	elsewhere bool
	off       bool // it goes before elsewhere
}

// NewModule returns a module for [Register]. The options run in an fx.Module
// of the manifest's name.
func NewModule(manifest *bus.Manifest, options ...fx.Option) Module {
	return Module{manifest: manifest, options: slices.Clone(options)}
}

// Manifest returns what the module declares.
func (m Module) Manifest() *bus.Manifest { return m.manifest }

// Elsewhere returns the module as one that another process runs on the same
// durable store. Here it is only declared, and none of its fx options run.
func (m Module) Elsewhere() Module {
	return Module{manifest: m.manifest, elsewhere: true, off: m.off}
}

// Off returns the module as one that is switched off, whether or not it is also
// [Module.Elsewhere]. None of its fx options run, it gets no events, and modules
// that subscribe to its topics still start. [bus.Bus.RegisterOff] has the rules.
func (m Module) Off() Module {
	return Module{manifest: m.manifest, off: true}
}

// fxModule returns the module's part of the app.
func (m Module) fxModule() fx.Option {
	return fx.Module(m.manifest.Name(),
		fx.Decorate(moduleLifecycle),
		m.publishers(),
		fx.Options(m.options...),
		m.receivers(),
	)
}

// publishers provides a private *bus.Publisher[T] for each declared topic. T is
// known only at run time, so reflection makes the constructors.
func (m Module) publishers() fx.Option {
	var options []fx.Option
	seen := map[reflect.Type]bool{}
	for _, p := range manifest.Of(m.manifest).Publishes {
		if seen[p.Publisher] {
			continue
		}
		seen[p.Publisher] = true
		in := []reflect.Type{reflect.TypeFor[*wiring]()}
		out := []reflect.Type{p.Publisher, reflect.TypeFor[error]()}
		constructor := reflect.MakeFunc(reflect.FuncOf(in, out, false), func(args []reflect.Value) []reflect.Value {
			w := args[0].Interface().(*wiring)
			publisher, err := reflect.Zero(p.Publisher).Interface(), w.err
			if err == nil {
				publisher, err = p.New(w.clients[m.manifest])
			}
			return []reflect.Value{reflect.ValueOf(publisher), reflect.ValueOf(&err).Elem()}
		})
		options = append(options, fx.Provide(constructor.Interface(), fx.Private))
	}
	return fx.Options(options...)
}
