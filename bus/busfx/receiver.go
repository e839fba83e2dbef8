package busfx

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// receiver is what the app has for one receiver type of a manifest.
type receiver struct {
	declared reflect.Type
	value    any
	provided provided
}

// provided tells a zero receiver from an absent one, which an optional parameter
// cannot: fx can build a provided only if it can build the receiver.
type provided bool

// receivers binds the module's handlers to their receivers.
//
// The receivers are optional parameters, so that bind runs without one and can
// name the module and the topic. But fx.ValidateApp neither runs bind nor checks
// optional parameters, so a second invoke requires the receivers that the module
// provides. It cannot require the others: one may come from the app's fx.Replace
// alone, which fx gives only to an optional parameter.
func (m Module) receivers() fx.Option {
	var collect, require []fx.Option
	functions := signatures(reflect.ValueOf(m.options))
	seen := map[reflect.Type]bool{}
	for _, s := range manifest.Of(m.manifest).Subscribes {
		if seen[s.Receiver] {
			continue
		}
		seen[s.Receiver] = true
		// fx.From gives a parameter of type any the receiver's type.
		ofType := fx.From(reflect.New(s.Receiver).Interface())
		name := fmt.Sprintf(`name:"receiver %d"`, len(seen))
		collect = append(collect, fx.Provide(fx.Private,
			fx.Annotate(func(any) provided { return true }, ofType, fx.ResultTags(name)),
			fx.Annotate(func(value any, ok provided) receiver { return receiver{s.Receiver, value, ok} },
				ofType, fx.ParamTags(`optional:"true"`, name+` optional:"true"`), fx.ResultTags(`group:"receivers"`)),
		))
		if returns(functions, s.Receiver) {
			require = append(require, fx.Invoke(fx.Annotate(func(any) {}, ofType)))
		}
	}
	return fx.Options(fx.Options(collect...), fx.Invoke(m.bind), fx.Options(require...))
}

type bindParams struct {
	fx.In
	Wiring    *wiring
	App       *inventory
	Receivers []receiver `group:"receivers"`
}

// bind gives the receivers to the module's client, or reports each handler that has none.
func (m Module) bind(p bindParams) error {
	var values []any
	remedies := map[reflect.Type]string{}
	for _, r := range p.Receivers {
		if r.absent() {
			remedies[r.declared] = r.remedy(p.App)
		}
		// One service may be declared both by its own type and by an interface.
		if !reflect.ValueOf(r.value).Comparable() || !slices.Contains(values, r.value) {
			values = append(values, r.value)
		}
	}
	var mistakes []error
	for _, s := range manifest.Of(m.manifest).Subscribes {
		if remedy := remedies[s.Receiver]; remedy != "" {
			mistakes = append(mistakes, fmt.Errorf("busfx: the handler of module %q for %q has no receiver%s", m.manifest.Name(), s.Name, remedy))
		}
	}
	if len(mistakes) > 0 {
		return errors.Join(mistakes...)
	}
	return p.Wiring.clients[m.manifest].Bind(values...)
}

// absent reports whether the app has no such receiver, or a nil one. Any other
// zero value, such as an empty struct, is a receiver if something provided it.
func (r receiver) absent() bool {
	value := reflect.ValueOf(r.value)
	switch value.Kind() {
	case reflect.Invalid:
		return true
	case reflect.Pointer, reflect.Func, reflect.Map, reflect.Chan:
		return value.IsNil()
	default:
		return value.IsZero() && !bool(r.provided)
	}
}

// remedy returns the words that follow "has no receiver" in the error.
func (r receiver) remedy(app *inventory) string {
	provide := fmt.Sprintf("; give busfx.NewModule an fx.Provide of a constructor that returns a non-nil %v", r.declared)
	missing, found := app.findMissing(r.declared)
	switch {
	case !found:
		return provide + "; if it has one, " + checkVisibility
	case missing == dependency{typ: r.declared}:
		return provide
	default:
		return fmt.Sprintf(", as its %v needs %s, which nothing provides; add an fx.Provide or fx.Supply for it", r.declared, missing)
	}
}
