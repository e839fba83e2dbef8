package busfx

import (
	"fmt"
	"reflect"
	"slices"

	"go.uber.org/fx"
)

// inventory lists the functions that an app gives to fx, including those whose
// results the bus cannot ask for: private ones, named ones, and the decorators
// of other modules.
//
// fx's public events cannot replace it. They reach only the app's logger, they
// omit parameters, and they give a type as a string such as "bus.Options", which
// also fits an app's own package named bus. So this file, and no other, names
// fields that fx does not export. They serve only to find and explain mistakes:
// the bus gets no value this way.
type inventory struct {
	// complete is false if the app has replaced its lifecycle, or if this
	// version of fx has other fields. The lists may then be empty.
	complete bool

	constructors []signature // from fx.Provide and fx.Supply
	decorators   []signature // from fx.Decorate and fx.Replace
	// outsideModules has the constructors, decorators and invokes that are in no NewModule.
	outsideModules []signature
	// optionsDecoratedIn names the fx.Modules that decorate or replace
	// bus.Options and do not contain Register.
	optionsDecoratedIn []string
}

func newInventory(lifecycle fx.Lifecycle) *inventory {
	app := &inventory{}
	root := field(reflect.ValueOf(lifecycle), "Lifecycle", "logger", "app", "root")
	app.complete = app.add(root, false)
	return app
}

// has reports whether the app provides or decorates a t.
func (i *inventory) has(t reflect.Type) bool {
	return returns(i.constructors, t) || returns(i.decorators, t)
}

// find returns the form in which the app has a type: t itself, a pointer to t,
// or a slice of t. It returns nil if the app has none of them.
func (i *inventory) find(t reflect.Type) reflect.Type {
	for _, form := range []reflect.Type{t, reflect.PointerTo(t), reflect.SliceOf(t)} {
		if i.has(form) {
			return form
		}
	}
	return nil
}

// add lists an fx.Module and those within it, and reports whether Register is in one of them.
func (i *inventory) add(fxModule reflect.Value, inNewModule bool) (hasRegister bool) {
	constructors := signatures(field(fxModule, "provides"))
	decorators := signatures(field(fxModule, "decorators"))
	invokes := signatures(field(fxModule, "invokes"))
	i.constructors = append(i.constructors, constructors...)
	i.decorators = append(i.decorators, decorators...)

	// Only Register provides the wiring, and only moduleLifecycle decorates with it.
	hasRegister = returns(constructors, reflect.TypeFor[*wiring]())
	inNewModule = inNewModule || takes(decorators, reflect.TypeFor[*wiring]())
	if !inNewModule {
		i.outsideModules = slices.Concat(i.outsideModules, constructors, decorators, invokes)
	}
	for _, inner := range elements(field(fxModule, "modules")) {
		innerHasRegister := i.add(inner, inNewModule)
		hasRegister = hasRegister || innerHasRegister
	}
	if !hasRegister && returns(decorators, optionsType()) {
		i.optionsDecoratedIn = append(i.optionsDecoratedIn, field(fxModule, "name").String())
	}
	return hasRegister
}

// applyAnnotations corrects a signature if the struct that holds its function is
// an fx.Annotated or the result of fx.Annotate.
func applyAnnotations(s *signature, holder reflect.Value) {
	if holder.Type() == reflect.TypeFor[fx.Annotated]() {
		tag := fmt.Sprintf("name:%q group:%q", field(holder, "Name"), field(holder, "Group"))
		for i := range s.results {
			s.results[i].tag = reflect.StructTag(tag)
		}
	}
	setTags(s.parameters, elements(field(holder, "ParamTags")))
	setTags(s.results, elements(field(holder, "ResultTags")))
	if len(elements(field(holder, "As"))) > 0 {
		s.asInterfaces = true
	}
	// fx.From gives the first parameters other types, which reflection cannot read.
	replaced := len(elements(field(holder, "From")))
	for i := range min(replaced, len(s.parameters)) {
		s.parameters[i].tag = `optional:"true"` // so that it is never called missing
	}
}

func setTags(list []dependency, tags []reflect.Value) {
	for i := range min(len(list), len(tags)) {
		list[i].tag = reflect.StructTag(tags[i].String())
	}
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

// elements returns the elements of v, or none if it is not a slice.
func elements(v reflect.Value) (all []reflect.Value) {
	if v.Kind() == reflect.Slice {
		for _, element := range v.Seq2() {
			all = append(all, element)
		}
	}
	return all
}
