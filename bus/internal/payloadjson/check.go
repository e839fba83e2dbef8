package payloadjson

import (
	"fmt"
	"reflect"
)

// loss is a part of a payload that would not arrive.
type loss struct {
	path   string // such as .Lines[2].cents
	reason string // and the remedy
}

func (l *loss) Error() string { return "JSON would lose payload" + l.path + ": " + l.reason }

func lossf(format string, args ...any) *loss { return &loss{reason: fmt.Sprintf(format, args...)} }

// under puts a step before the path. Paths are made on the way out, so that a value that passes needs none.
func (l *loss) under(step string) *loss {
	l.path = step + l.path
	return l
}

func indexStep(i int) string { return fmt.Sprintf("[%d]", i) }

func keyStep(key reflect.Value) string {
	if key.Kind() == reflect.String {
		return fmt.Sprintf("[%.64q]", key.String())
	}
	return fmt.Sprintf("[%.64s]", fmt.Sprint(key))
}

// checker searches one topic's payloads for a loss.
type checker struct {
	encoder *Encoder
	topic   string
	// inAny is set within an empty interface. That is read as plain maps, slices
	// and so on, so there only what is not written can be lost.
	inAny bool
}

// meet returns the shape of a payload, or of a value in an interface. The first time, it warns of its fields.
func (c checker) meet(t reflect.Type) *shape {
	s := c.encoder.shapes.of(t)
	if !s.met.Load() {
		s.met.Store(true)
		c.encoder.warn(c.topic, s.dispensable(map[*shape]bool{})...)
	}
	return s
}

// check returns the first loss in v, or nil. It goes only where the encoder has been, so it ends.
func (c checker) check(v reflect.Value, s *shape) *loss {
	switch {
	case !s.mayLose:
		return nil
	case s.doubt != "" && !c.inAny:
		return c.try(v, s)
	case s.writer != noMethod: // in an any, where a type's own method is enough
		if s.lender != nil && s.reader != noMethod {
			return c.try(v, s)
		}
		return nil
	}

	switch v.Kind() {
	case reflect.Interface:
		return c.checkInterface(v)
	case reflect.Pointer:
		if !v.IsNil() {
			return c.check(v.Elem(), s.elem)
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			if lost := c.check(v.Index(i), s.elem); lost != nil {
				return lost.under(indexStep(i))
			}
		}
	case reflect.Map:
		return c.checkMap(v, s)
	case reflect.Struct:
		for _, m := range s.members {
			if lost := c.checkMember(v, m); lost != nil {
				return lost
			}
		}
	}
	return nil
}

func (c checker) checkInterface(v reflect.Value) *loss {
	switch {
	case isNil(v):
		return nil
	case v.NumMethod() > 0 && !c.inAny:
		return lossf(`nothing can be read into the interface %v; use a concrete type, give the type that holds it an UnmarshalJSON method, or tag the field json:"-"; for a protobuf oneof, give the topic protojson with EncodedWith`, v.Type())
	}
	c.inAny = true
	return c.check(v.Elem(), c.meet(v.Elem().Type()))
}

func (c checker) checkMap(v reflect.Value, s *shape) *loss {
	if s.doubtfulKeys && !c.inAny && !v.IsNil() {
		if lost := tryKeys(v); lost != nil {
			return lost
		}
	}
	if !s.elem.mayLose {
		return nil
	}
	for entry := v.MapRange(); entry.Next(); {
		if lost := c.check(entry.Value(), s.elem); lost != nil {
			return lost.under(keyStep(entry.Key()))
		}
	}
	return nil
}

func (c checker) checkMember(owner reflect.Value, m member) *loss {
	if m.fate == dispensable || m.fate == written && !m.shape.mayLose {
		return nil
	}
	v, present := m.in(owner)
	var lost *loss
	switch {
	case !present:
	case m.fate == unreadable && !c.inAny:
		return lossf("an embedded pointer to a private struct cannot be read; embed it by value, or export its type").under(m.blockedAt)
	case m.shape != nil:
		lost = c.check(v, m.shape)
	case !holdsData(v):
	case m.fate == tied:
		lost = lossf(`several fields of %v share its name in JSON, so all are left out; tag each with a name of its own, or json:"-"`, m.owner)
	case writerOf(m.owner, true) != noMethod:
		lost = lossf("%s", pointerAdvice(m.owner))
	default:
		lost = lossf(`it is private, and %v has no public field; export it, give that type MarshalJSON and UnmarshalJSON methods, use another type, give the topic its own encoding with EncodedWith, or tag the field json:"-"`, m.parent)
	}
	if lost != nil {
		return lost.under(m.path)
	}
	return nil
}
