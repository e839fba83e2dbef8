package payloadjson

import "reflect"

// holdsData reports whether anything would be missed if a zero value arrived in place of v.
func holdsData(v reflect.Value) bool {
	if v.IsZero() {
		return false
	}
	switch v.Kind() {
	case reflect.Map, reflect.Slice:
		return v.Len() > 0
	case reflect.Struct:
		for i := range v.NumField() {
			if !needNotArrive(v.Type().Field(i)) && holdsData(v.Field(i)) {
				return true
			}
		}
		return false
	}
	return true
}

// isEmpty is the test of the option omitempty.
func isEmpty(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Array, reflect.Map, reflect.Slice:
		return v.Len() == 0
	case reflect.Struct:
		return false
	}
	return v.IsZero()
}

type zeroer interface{ IsZero() bool }

// isZero is the test of the option omitzero, which asks the value if it has the method.
func isZero(v reflect.Value) bool {
	switch {
	case !v.CanInterface():
	case implements[zeroer](v.Type()):
		return isNil(v) || v.Interface().(zeroer).IsZero()
	case implements[zeroer](reflect.PointerTo(v.Type())):
		copied := reflect.New(v.Type())
		copied.Elem().Set(v)
		return copied.Interface().(zeroer).IsZero()
	}
	return v.IsZero()
}

// isNil reports whether v is a nil pointer, or an interface that holds nothing or a nil pointer.
func isNil(v reflect.Value) bool {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}
