package busfx

import (
	"reflect"

	"go.uber.org/fx"
)

// signatures returns what the functions within a value take and return. fx has
// no way to list the functions in an option. A supplied or replaced value
// counts too, as fx keeps it in a function that returns it.
func signatures(v reflect.Value) (parameters, results []reflect.Type) {
	for _, function := range functions(v) {
		for in := range function.Ins() {
			parameters = append(parameters, unpack(in, reflect.TypeFor[fx.In]())...)
		}
		for out := range function.Outs() {
			results = append(results, unpack(out, reflect.TypeFor[fx.Out]())...)
		}
	}
	return parameters, results
}

func functions(v reflect.Value) (all []reflect.Type) {
	switch v.Kind() {
	case reflect.Interface:
		return functions(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			all = append(all, functions(v.Index(i))...)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			all = append(all, functions(v.Field(i))...)
		}
	case reflect.Func:
		return []reflect.Type{v.Type()}
	}
	return all
}

// unpack returns t, or the types of its fields if it embeds marker, which is fx.In or fx.Out.
func unpack(t, marker reflect.Type) (all []reflect.Type) {
	if t.Kind() != reflect.Struct {
		return []reflect.Type{t}
	}
	if f, ok := t.FieldByName(marker.Name()); !ok || f.Type != marker {
		return []reflect.Type{t}
	}
	for f := range t.Fields() {
		if f.IsExported() {
			all = append(all, unpack(f.Type, marker)...)
		}
	}
	return all
}
