package console

import "reflect"

// maxDepth ends the walk through a payload that refers to itself.
const maxDepth = 64

// budget is the bytes that a payload may still keep alive. Below zero it is
// spent, which also bounds the time that weighing takes.
type budget int

// weigh takes from the budget about as much as v refers to, beyond its own size.
// Like package json it does not look behind unexported fields, where there may
// be state that only a lock makes safe to read.
func (b *budget) weigh(v reflect.Value, depth int) {
	if depth > maxDepth {
		*b = -1
	}
	if *b < 0 {
		return
	}
	switch v.Kind() {
	case reflect.String:
		*b -= budget(v.Len())
	case reflect.Struct:
		for i := range v.NumField() {
			b.weigh(v.Field(i), depth+1)
		}
	case reflect.Pointer, reflect.Interface:
		if v.CanInterface() && !v.IsNil() { // in this order, as protobuf sets a private pointer when a message is first read
			*b -= budget(v.Elem().Type().Size())
			b.weigh(v.Elem(), depth+1)
		}
	case reflect.Slice, reflect.Array:
		b.weighElements(v, depth)
	case reflect.Map:
		if v.CanInterface() {
			*b -= budget(v.Len()) * budget(v.Type().Key().Size()+v.Type().Elem().Size())
			for entry := v.MapRange(); *b >= 0 && entry.Next(); {
				b.weigh(entry.Key(), depth+1)
				b.weigh(entry.Value(), depth+1)
			}
		}
	}
}

func (b *budget) weighElements(v reflect.Value, depth int) {
	element := v.Type().Elem()
	if v.Kind() == reflect.Slice {
		*b -= budget(v.Cap()) * budget(element.Size())
	}
	if refersToNothing := element.Kind() <= reflect.Complex128 || element.Size() == 0; refersToNothing || !v.CanInterface() {
		return
	}
	for i := 0; *b >= 0 && i < v.Len(); i++ {
		b.weigh(v.Index(i), depth+1)
	}
}
