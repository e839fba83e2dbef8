package busfx

import (
	"reflect"
	"slices"
	"strconv"

	"go.uber.org/fx"
)

// signature is what a function that is given to fx takes and returns.
type signature struct {
	parameters, results []dependency
	// asInterfaces is set by fx.As, which provides the results as interfaces that they implement.
	asInterfaces bool
}

// dependency is a parameter or a result, or a field of an fx.In or fx.Out.
type dependency struct {
	typ reflect.Type
	tag reflect.StructTag
}

func (d dependency) name() string  { return d.tag.Get("name") }
func (d dependency) inGroup() bool { return d.tag.Get("group") != "" }

// required reports whether fx fails when nothing provides the parameter.
func (d dependency) required() bool {
	optional, _ := strconv.ParseBool(d.tag.Get("optional"))
	return !optional && !d.inGroup()
}

// String writes the dependency as fx's own errors do.
func (d dependency) String() string {
	if d.name() == "" {
		return d.typ.String()
	}
	return d.typ.String() + "[name=" + d.name() + "]"
}

// takes reports whether one of the functions has a parameter of type t, whatever its tag.
func takes(functions []signature, t reflect.Type) bool {
	return slices.ContainsFunc(functions, func(f signature) bool { return hasType(f.parameters, t) })
}

// returns reports whether one of the functions has a result of type t, whatever its tag.
func returns(functions []signature, t reflect.Type) bool {
	return slices.ContainsFunc(functions, func(f signature) bool { return hasType(f.results, t) })
}

func hasType(list []dependency, t reflect.Type) bool {
	return slices.ContainsFunc(list, func(d dependency) bool { return d.typ == t })
}

// signatures searches v for functions, because fx has no way to list those in
// an option. A supplied or replaced value counts too: fx keeps it in a function
// that returns it.
func signatures(v reflect.Value) (all []signature) {
	switch v.Kind() {
	case reflect.Interface:
		return signatures(v.Elem())
	case reflect.Slice:
		for _, element := range elements(v) {
			all = append(all, signatures(element)...)
		}
	case reflect.Struct:
		for _, value := range v.Fields() {
			all = append(all, signatures(value)...)
		}
		for i := range all {
			applyAnnotations(&all[i], v)
		}
	case reflect.Func:
		return []signature{signatureOf(v.Type())}
	}
	return all
}

func signatureOf(function reflect.Type) (s signature) {
	parameters := slices.Collect(function.Ins())
	if function.IsVariadic() {
		parameters = parameters[:len(parameters)-1] // fx does not require it
	}
	for _, t := range parameters {
		s.parameters = append(s.parameters, unpack(dependency{typ: t}, reflect.TypeFor[fx.In]())...)
	}
	for t := range function.Outs() {
		s.results = append(s.results, unpack(dependency{typ: t}, reflect.TypeFor[fx.Out]())...)
	}
	return s
}

// unpack returns d, or its fields if it embeds marker, which is fx.In or fx.Out.
func unpack(d dependency, marker reflect.Type) (all []dependency) {
	if d.typ.Kind() != reflect.Struct {
		return []dependency{d}
	}
	embedded, _ := d.typ.FieldByName(marker.Name())
	if embedded.Type != marker {
		return []dependency{d}
	}
	for f := range d.typ.Fields() {
		if f.IsExported() && f.Type != marker {
			all = append(all, unpack(dependency{f.Type, f.Tag}, marker)...)
		}
	}
	return all
}
