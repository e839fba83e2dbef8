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
	built    built
}

// built tells a receiver that is zero from one that is absent.
type built bool

// receivers binds the module's handlers to their receivers.
//
// bind gets the receivers optionally, so that it can explain an absence. But
// fx.ValidateApp neither runs bind nor looks behind an optional parameter, so
// an invoke after bind requires those that the module provides. It cannot require
// the others: one may come from the app's fx.Replace alone, which fx gives only
// to an optional parameter.
func (m Module) receivers() fx.Option {
	var gather, require []fx.Option
	_, provided := signatures(reflect.ValueOf(m.options))
	seen := map[reflect.Type]bool{}
	for _, s := range manifest.Of(m.manifest).Subscribes {
		if seen[s.Receiver] {
			continue
		}
		seen[s.Receiver] = true
		ofType := fx.From(reflect.New(s.Receiver).Interface())
		name := fmt.Sprintf(`name:"receiver %d"`, len(seen))
		gather = append(gather, fx.Provide(fx.Private,
			fx.Annotate(func(any) built { return true }, ofType, fx.ResultTags(name)),
			fx.Annotate(func(value any, ok built) receiver { return receiver{s.Receiver, value, ok} },
				ofType, fx.ParamTags(`optional:"true"`, name+` optional:"true"`), fx.ResultTags(`group:"receivers"`)),
		))
		if slices.Contains(provided, s.Receiver) {
			require = append(require, fx.Invoke(fx.Annotate(func(any) {}, ofType)))
		}
	}
	return fx.Options(fx.Options(gather...), fx.Invoke(m.bind), fx.Options(require...))
}

type bindParams struct {
	fx.In
	Wiring    *wiring
	Graph     fx.DotGraph
	Receivers []receiver `group:"receivers"`
}

func (m Module) bind(p bindParams) error {
	var values []any
	remedies := map[reflect.Type]string{}
	for _, r := range p.Receivers {
		remedies[r.declared] = r.remedy(p.Graph)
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

// remedy ends the sentence about an absent receiver, or is empty.
func (r receiver) remedy(graph fx.DotGraph) string {
	value := reflect.ValueOf(r.value)
	isZero := !value.IsValid() || value.IsZero()
	zeroIsNil := slices.Contains([]reflect.Kind{reflect.Invalid, reflect.Pointer, reflect.Func, reflect.Map, reflect.Chan}, value.Kind())
	if !isZero || bool(r.built) && !zeroIsNil {
		return ""
	}
	provide := fmt.Sprintf("; give busfx.NewModule an fx.Provide of a constructor that returns a non-nil %v", r.declared)
	switch missing := whyAbsent(graph, r.declared); missing {
	case "":
		return provide + "; if it has one, " + outOfReach
	case r.declared.String():
		return provide
	default:
		return fmt.Sprintf(", as its %v needs %s, which nothing provides; add an fx.Provide or fx.Supply for it", r.declared, missing)
	}
}
