package busfx

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus/internal/link"
)

// receiver is what the app has for one receiver type of a manifest.
type receiver struct {
	declared reflect.Type
	value    any
}

// receivers gathers the handlers' receivers in a group private to the module.
// It asks for them optionally, so that bind can explain an absence.
func (m Module) receivers() fx.Option {
	var options []fx.Option
	seen := map[reflect.Type]bool{}
	for _, s := range link.Inside(m.manifest).Subscribes {
		if seen[s.Receiver] {
			continue
		}
		seen[s.Receiver] = true
		options = append(options, fx.Provide(fx.Private, fx.Annotate(
			func(value any) receiver { return receiver{s.Receiver, value} },
			fx.From(reflect.New(s.Receiver).Interface()), fx.ParamTags(`optional:"true"`), fx.ResultTags(`group:"receivers"`),
		)))
	}
	return fx.Options(options...)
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
	for _, s := range link.Inside(m.manifest).Subscribes {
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
	if value.IsValid() && !value.IsZero() {
		return ""
	}
	isNil := slices.Contains([]reflect.Kind{reflect.Invalid, reflect.Pointer, reflect.Func, reflect.Map, reflect.Chan}, value.Kind())
	provide := fmt.Sprintf("; give busfx.NewModule an fx.Provide of a constructor that returns a non-nil %v", r.declared)
	switch missing := whyAbsent(graph, r.declared); {
	case missing == "" && !isNil:
		return ""
	case missing == "":
		return provide + "; if it has one, " + outOfReach
	case missing == r.declared.String():
		return provide
	default:
		return fmt.Sprintf(", as its %v needs %s, which nothing provides; add an fx.Provide or fx.Supply for it", r.declared, missing)
	}
}
