package payloadjson

import (
	"encoding"
	"encoding/json"
	"reflect"
)

// method says how encoding/json writes or reads a type.
type method int

const (
	noMethod   method = iota
	textMethod        // MarshalText or UnmarshalText
	jsonMethod        // MarshalJSON or UnmarshalJSON
)

// writerOf returns what writes a value of the type. Methods on the pointer
// count only where the value has an address.
func writerOf(t reflect.Type, addressable bool) method {
	if addressable {
		t = reflect.PointerTo(t)
	}
	return firstOf[json.Marshaler, encoding.TextMarshaler](t)
}

// readerOf returns what reads a value of the type, which always has an address.
func readerOf(t reflect.Type) method {
	return firstOf[json.Unmarshaler, encoding.TextUnmarshaler](reflect.PointerTo(t))
}

func firstOf[JSON, Text any](t reflect.Type) method {
	switch {
	case implements[JSON](t):
		return jsonMethod
	case implements[Text](t):
		return textMethod
	}
	return noMethod
}

func implements[I any](t reflect.Type) bool { return t.Implements(reflect.TypeFor[I]()) }

func hasMethods(t reflect.Type) bool {
	if t.Kind() == reflect.Interface {
		return writerOf(t, false) != noMethod
	}
	return writerOf(t, true) != noMethod || readerOf(t) != noMethod
}

// lender returns an embedded type that the struct may have its methods from, or
// nil. Reflection cannot tell whether the struct has replaced them.
func lender(t reflect.Type) reflect.Type {
	if t.Kind() != reflect.Struct || !hasMethods(t) {
		return nil
	}
	for f := range t.Fields() {
		if f.Anonymous && hasMethods(withoutPointer(f.Type)) {
			return f.Type
		}
	}
	return nil
}

// keysMatch reports whether a map's keys are read in the way that they are
// written. A string is written as it is, even if it has MarshalText.
func keysMatch(key reflect.Type) bool {
	writesText := key.Kind() != reflect.String && implements[encoding.TextMarshaler](key)
	return writesText == implements[encoding.TextUnmarshaler](reflect.PointerTo(key))
}

func withoutPointer(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
