package busfx

import (
	"reflect"
	"slices"

	"go.uber.org/fx"
)

// inventory lists the types that an app gives to fx, those that the bus cannot
// ask for included: private ones, named ones, and those of other modules' decorators.
//
// fx shows these only by names such as "bus.Options", which a type in the app's
// own package named bus has too. So this file, and no other, reads fields that
// fx does not export. The bus gets no value this way: an inventory only finds mistakes.
type inventory struct {
	// complete is false if the app has replaced its lifecycle, or if this
	// version of fx has other fields. The rest may then be empty.
	complete bool

	provided        []reflect.Type // by fx.Provide or fx.Supply
	decorated       []reflect.Type // by fx.Decorate or fx.Replace
	decoratorInputs []reflect.Type
	// decoratedIn maps a type to an fx.Module that decorates or replaces it
	// and does not contain Register.
	decoratedIn map[reflect.Type]string
}

func newInventory(lifecycle fx.Lifecycle) *inventory {
	app := &inventory{decoratedIn: map[reflect.Type]string{}}
	root := field(reflect.ValueOf(lifecycle), "Lifecycle", "logger", "app", "root")
	app.complete = app.add(root)
	return app
}

// all returns what is provided or decorated.
func (i *inventory) all() []reflect.Type { return slices.Concat(i.provided, i.decorated) }

// find returns what the app has of a type: itself, a pointer to it, a slice of it, or nil.
func (i *inventory) find(t reflect.Type) reflect.Type {
	for _, form := range []reflect.Type{t, reflect.PointerTo(t), reflect.SliceOf(t)} {
		if slices.Contains(i.all(), form) {
			return form
		}
	}
	return nil
}

// add lists an fx.Module and those within it, and reports whether Register is in one of them.
func (i *inventory) add(module reflect.Value) (hasRegister bool) {
	_, provided := signatures(field(module, "provides"))
	inputs, decorated := signatures(field(module, "decorators"))
	i.provided = append(i.provided, provided...)
	i.decorated = append(i.decorated, decorated...)
	i.decoratorInputs = append(i.decoratorInputs, inputs...)

	hasRegister = slices.Contains(provided, reflect.TypeFor[*wiring]())
	if inner := field(module, "modules"); inner.Kind() == reflect.Slice {
		for _, m := range inner.Seq2() {
			innerHasRegister := i.add(m)
			hasRegister = hasRegister || innerHasRegister
		}
	}
	if !hasRegister {
		for _, t := range decorated {
			i.decoratedIn[t] = field(module, "name").String()
		}
	}
	return hasRegister
}

// field follows a path of field names. It returns the zero Value if one is missing.
func field(v reflect.Value, path ...string) reflect.Value {
	for _, name := range path {
		for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
			v = v.Elem()
		}
		if v.Kind() != reflect.Struct {
			return reflect.Value{}
		}
		v = v.FieldByName(name)
	}
	return v
}
