package payloadjson

import (
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
)

// shape is what encoding/json does with a type.
type shape struct {
	writer, reader method
	lender         reflect.Type
	// A trusted type has methods of its own that write and read it. It is not looked into.
	trusted bool
	// doubt is set if the type's methods may not bring a value back. It says why, and what to do.
	doubt string

	elem         *shape   // of a pointer, slice, array or map
	members      []member // of a struct
	doubtfulKeys bool     // of a map

	mayLose bool        // some value of the type, or of a type within it, would be refused
	met     atomic.Bool // its dispensable fields have been warned of
}

type member struct {
	*field
	shape *shape // nil unless the field is written
}

// place is a type, and whether its values have an address. A map's values and
// those in an interface have none.
type place struct {
	typ         reflect.Type
	addressable bool
}

// shapes makes each shape once. What it has returned never changes.
type shapes struct {
	mu     sync.RWMutex // guards the rest
	known  map[place]*shape
	fields map[reflect.Type][]*field // shared by a struct's two places, so that it gets one warning
	fresh  []*shape                  // whose mayLose is not final
}

// of returns the shape of a value that has no address.
func (all *shapes) of(t reflect.Type) *shape {
	all.mu.RLock()
	s := all.known[place{typ: t}]
	all.mu.RUnlock()
	if s != nil {
		return s
	}

	all.mu.Lock()
	defer all.mu.Unlock()
	if all.known == nil {
		all.known, all.fields = map[place]*shape{}, map[reflect.Type][]*field{}
	}
	s = all.build(t, false)
	// Types can contain each other, so mayLose spreads outwards until nothing changes.
	for changed := true; changed; {
		changed = false
		for _, outer := range slices.Backward(all.fresh) {
			if !outer.mayLose && slices.ContainsFunc(outer.parts(), func(part *shape) bool { return part.mayLose }) {
				outer.mayLose, changed = true, true
			}
		}
	}
	all.fresh = nil
	return s
}

// build needs all.mu.
func (all *shapes) build(t reflect.Type, addressable bool) *shape {
	if s := all.known[place{t, addressable}]; s != nil {
		return s
	}
	s := &shape{}
	all.known[place{t, addressable}] = s
	all.fresh = append(all.fresh, s)
	if t.Kind() != reflect.Pointer && t.Kind() != reflect.Interface {
		s.judgeMethods(t, addressable)
	}
	if s.trusted {
		return s
	}

	switch t.Kind() {
	case reflect.Interface:
		s.mayLose = true
	case reflect.Pointer:
		s.elem = all.build(t.Elem(), true)
	case reflect.Slice:
		if inBase64 := t.Elem().Kind() == reflect.Uint8 && writerOf(t.Elem(), true) == noMethod; inBase64 {
			s.elem = &shape{}
		} else {
			s.elem = all.build(t.Elem(), true)
		}
	case reflect.Array:
		s.elem = all.build(t.Elem(), addressable)
	case reflect.Map:
		s.elem = all.build(t.Elem(), false)
		s.doubtfulKeys = !keysMatch(t.Key())
	case reflect.Struct:
		all.buildMembers(s, t, addressable)
	}
	s.mayLose = s.mayLose || s.doubtfulKeys || s.doubt != ""
	return s
}

// buildMembers needs all.mu.
func (all *shapes) buildMembers(s *shape, t reflect.Type, addressable bool) {
	if all.fields[t] == nil {
		all.fields[t] = fieldsOf(t)
	}
	for _, f := range all.fields[t] {
		m := member{field: f}
		if f.fate == written || f.fate == unreadable {
			m.shape = all.build(f.typ, addressable || f.behindPointer)
		}
		if f.fate != written && f.fate != dispensable {
			s.mayLose = true
		}
		if s.doubt == "" && f.has("string") && hasMethods(withoutPointer(f.typ)) {
			s.doubt = fmt.Sprintf("the tag of %v%s has the option string, which the methods of %v do not heed; remove it", t, f.path, f.typ)
		}
		s.members = append(s.members, m)
	}
}

func (s *shape) judgeMethods(t reflect.Type, addressable bool) {
	s.writer, s.reader, s.lender = writerOf(t, addressable), readerOf(t), lender(t)
	switch {
	case s.writer == noMethod && s.reader == noMethod:
	case s.writer != writerOf(t, true):
		s.doubt = pointerAdvice(t)
	case s.lender != nil:
		s.doubt = fmt.Sprintf("%v embeds %v, whose methods then write or read the whole struct; make that a named field, or give the struct its own MarshalJSON and UnmarshalJSON", t, s.lender)
	case s.writer != noMethod && (s.reader == s.writer || s.reader == jsonMethod):
		s.trusted = true
	default:
		s.doubt = fmt.Sprintf("%v does not read what it writes; give it both MarshalJSON and UnmarshalJSON, or both text methods", t)
	}
}

func pointerAdvice(t reflect.Type) string {
	return fmt.Sprintf("the method that writes %v is on its pointer, so it is not called for a value in a map or an interface; use a pointer there", t)
}

// parts returns the shapes directly within s.
func (s *shape) parts() (parts []*shape) {
	if s.elem != nil {
		return []*shape{s.elem}
	}
	for _, m := range s.members {
		if m.shape != nil {
			parts = append(parts, m.shape)
		}
	}
	return parts
}

// dispensable returns the dispensable fields within s. It leaves out types in
// doubt, whose methods may carry them: there a trial finds out.
func (s *shape) dispensable(seen map[*shape]bool) (fields []*field) {
	if seen[s] || s.doubt != "" {
		return nil
	}
	seen[s] = true
	for _, m := range s.members {
		if m.fate == dispensable {
			fields = append(fields, m.field)
		}
	}
	for _, part := range s.parts() {
		fields = append(fields, part.dispensable(seen)...)
	}
	return fields
}
