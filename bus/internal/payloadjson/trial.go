package payloadjson

import (
	"encoding/json"
	"fmt"
	"reflect"
)

// try takes a value whose type is in doubt through JSON and back. The value is
// lost if it does not decode, or if a part that held data comes back empty.
// Any other change may be what the type's methods intend.
func (c checker) try(v reflect.Value, s *shape) *loss {
	if !v.CanInterface() {
		return nil // a private embedded struct with a name in its tag, which reflection cannot hand over
	}
	back, err := roundTrip(v)
	switch {
	case err != nil && c.inAny:
		return nil
	case err != nil:
		return lossf("it does not decode (%v): %s", err, s.doubt)
	}
	t := trial{checker: c, doubt: s.doubt}
	return t.compare(v, back, s)
}

// tryKeys takes a map's keys through JSON and back.
func tryKeys(v reflect.Value) *loss {
	key, yes := v.Type().Key(), reflect.ValueOf(true)
	keys := reflect.MakeMap(reflect.MapOf(key, yes.Type()))
	for k := range v.Seq() {
		keys.SetMapIndex(k, yes)
	}
	back, err := roundTrip(keys)
	if err != nil || !reflect.DeepEqual(keys.Interface(), back.Interface()) {
		return lossf("its keys do not come back as they were; use strings or integers, or a type other than a string or pointer with both MarshalText and UnmarshalText, in place of %v", key)
	}
	return nil
}

func roundTrip(v reflect.Value) (back reflect.Value, err error) {
	defer func() { // a method from an embedded pointer is called on nil, and would panic in each subscriber
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	pointer := reflect.New(v.Type())
	if v.CanAddr() {
		v = v.Addr()
	}
	data, err := json.Marshal(v.Interface())
	if err != nil {
		return back, err
	}
	return pointer.Elem(), json.Unmarshal(data, pointer.Interface())
}

// trial compares a value with what came back.
type trial struct {
	checker
	doubt string
	seen  map[reference]bool // methods can encode a value that contains itself
}

type reference struct {
	address uintptr
	shape   *shape
}

func (t *trial) compare(sent, back reflect.Value, s *shape) *loss {
	kind := sent.Kind()
	switch {
	case s.trusted:
	case kind == reflect.Struct:
		return t.compareMembers(sent, back, s)
	case kind == reflect.Interface && (isNil(sent) || !holdsData(sent.Elem())):
		return nil
	case kind == reflect.Interface && !back.IsNil() && sent.Elem().Type() == back.Elem().Type():
		return t.compare(sent.Elem(), back.Elem(), t.encoder.shapes.of(sent.Elem().Type()))
	case kind == reflect.Pointer:
		if sent.IsNil() || t.seenBefore(sent, s) {
			return nil
		}
		if back.IsNil() {
			back = reflect.New(sent.Type().Elem())
		}
		return t.compare(sent.Elem(), back.Elem(), s.elem)
	case s.elem != nil && s.elem.mayLose && sent.Len() == back.Len():
		// Other elements are left alone, since a method may have sorted them.
		return t.compareElements(sent, back, s)
	}
	if vanished(sent, back) {
		return t.loss()
	}
	return nil
}

func (t *trial) compareMembers(sent, back reflect.Value, s *shape) *loss {
	for _, m := range s.members {
		before, present := m.in(sent)
		if !present {
			continue
		}
		after, err := back.FieldByIndexErr(m.index)
		if err != nil {
			after = reflect.Zero(m.typ)
		}
		switch {
		case m.shape != nil:
			if lost := t.compare(before, after, m.shape); lost != nil {
				return lost.under(m.path)
			}
		case !vanished(before, after):
		case m.fate == dispensable:
			t.encoder.warn(t.topic, m.field)
		default:
			return t.loss().under(m.path)
		}
	}
	return nil
}

func (t *trial) compareElements(sent, back reflect.Value, s *shape) *loss {
	if sent.Kind() != reflect.Array && t.seenBefore(sent, s) {
		return nil
	}
	if sent.Kind() != reflect.Map {
		for i := range sent.Len() {
			if lost := t.compare(sent.Index(i), back.Index(i), s.elem); lost != nil {
				return lost.under(indexStep(i))
			}
		}
		return nil
	}
	for key, before := range sent.Seq2() {
		after := back.MapIndex(key)
		if !after.IsValid() {
			continue
		}
		if lost := t.compare(before, after, s.elem); lost != nil {
			return lost.under(keyStep(key))
		}
	}
	return nil
}

// seenBefore notes a pointer, slice or map, and reports whether it had been noted.
func (t *trial) seenBefore(v reflect.Value, s *shape) bool {
	if t.seen == nil {
		t.seen = map[reference]bool{}
	}
	r := reference{v.Pointer(), s}
	before := t.seen[r]
	t.seen[r] = true
	return before
}

func (t *trial) loss() *loss {
	return lossf(`it comes back empty: %s; or if it need not arrive, tag the field json:"-"`, t.doubt)
}

func vanished(sent, back reflect.Value) bool {
	return holdsData(sent) && !holdsData(back) && !isZero(sent)
}
