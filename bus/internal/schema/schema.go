// Package schema gives payload types their JSON Schemas, and compares those.
package schema

import (
	"encoding"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"reflect"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
)

// MaxParts bounds a schema, which repeats a type in each place that uses it.
const MaxParts = 10_000

// parsedText marks a string that its type parses, and so may refuse.
const parsedText = "read by UnmarshalText"

// These mark a protobuf field in its schema's description. The oneof's name follows the first.
const InOneof, MustBeSet = "in oneof ", "required"

// Of returns the schema of what encoding/json writes for the type.
//
// It leaves only scalars to [jsonschema.ForType], which refuses recursive types
// and integer map keys, and does not follow encoding/json on marshalers,
// []byte, the string option or tagged embedded fields.
func Of(t reflect.Type) (*jsonschema.Schema, error) {
	w := walk{open: map[reflect.Type]string{}}
	s, err := w.schema(t, "#")
	if w.parts > MaxParts {
		return nil, TooManyParts()
	}
	return s, err
}

// TooManyParts returns the error for a schema over MaxParts.
func TooManyParts() error {
	return fmt.Errorf("it has more than %d fields, nested ones included; publish a smaller type", MaxParts)
}

type walk struct {
	open  map[reflect.Type]string // the types being described, and the pointers to their schemas
	parts int
}

func (w *walk) schema(t reflect.Type, pointer string) (*jsonschema.Schema, error) {
	if w.parts++; w.parts > MaxParts {
		return &jsonschema.Schema{}, nil
	}
	if outer, ok := w.open[t]; ok && t.Name() != "" {
		return &jsonschema.Schema{Ref: outer}, nil
	} else if !ok {
		w.open[t] = pointer
		defer delete(w.open, t)
	}

	switch {
	case t.Kind() == reflect.Pointer:
		s, err := w.schema(t.Elem(), pointer)
		if err != nil {
			return nil, err
		}
		return OrNull(s), nil
	case t == reflect.TypeFor[time.Time]():
		return &jsonschema.Schema{Type: "string", Format: "date-time"}, nil
	case t == reflect.TypeFor[json.Number]():
		return &jsonschema.Schema{Type: "number"}, nil
	case implements[json.Marshaler](t):
		return OfOutput(json.Marshal, reflect.New(t).Interface()), nil
	case implements[encoding.TextMarshaler](t):
		return &jsonschema.Schema{Type: "string", Comment: parsedText}, nil
	case t.Kind() == reflect.Float32:
		return &jsonschema.Schema{Type: "number", Minimum: new(-math.MaxFloat32), Maximum: new(math.MaxFloat32)}, nil
	case t.Kind() == reflect.Interface && t.NumMethod() > 0:
		return nil, fmt.Errorf("JSON cannot be read back into the interface %v; use a concrete type, or tag the field json:\"-\"; for a protobuf oneof, give the topic protojson with EncodedWith", t)
	case t.Kind() == reflect.Struct:
		return w.object(t, pointer)
	case t.Kind() == reflect.Map:
		return w.dictionary(t, pointer)
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		return w.array(t, pointer)
	}
	s, err := jsonschema.ForType(t, nil)
	if err != nil {
		return nil, fmt.Errorf("JSON cannot hold a %v; use another type, or tag the field json:\"-\"", t)
	}
	return s, nil
}

func (w *walk) object(t reflect.Type, pointer string) (*jsonschema.Schema, error) {
	s := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	for _, m := range members(t) {
		field, err := w.schema(m.typ, PropertyPointer(pointer, m.name))
		if err != nil {
			return nil, fmt.Errorf("field %q: %w", m.name, err)
		}
		if m.quoted {
			field = Quoted(field)
			if m.typ.Kind() == reflect.Pointer {
				field = OrNull(field)
			}
		}
		s.Properties[m.name] = field
		s.PropertyOrder = append(s.PropertyOrder, m.name)
		if !m.optional {
			s.Required = append(s.Required, m.name)
		}
	}
	return s, nil
}

// PropertyPointer returns the JSON Pointer to a property's schema, given that to its object's.
func PropertyPointer(object, name string) string {
	return object + "/properties/" + url.PathEscape(strings.NewReplacer("~", "~0", "/", "~1").Replace(name))
}

// Quoted returns the schema of a value that is written inside a string.
func Quoted(s *jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{Type: "string", ContentMediaType: "application/json", ContentSchema: s}
}

// IntegerKeys returns the schema of a map's keys, given that of their type.
func IntegerKeys(integer *jsonschema.Schema) *jsonschema.Schema {
	return &jsonschema.Schema{Pattern: "^-?[0-9]+$", Minimum: integer.Minimum, Maximum: integer.Maximum}
}

func (w *walk) dictionary(t reflect.Type, pointer string) (*jsonschema.Schema, error) {
	values, err := w.schema(t.Elem(), pointer+"/additionalProperties")
	s := &jsonschema.Schema{Type: "object", AdditionalProperties: values}
	switch key := reflect.Zero(t.Key()); {
	case key.Type().Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		s.Comment = parsedText
	case key.Kind() == reflect.String:
	case key.CanInt(), key.CanUint():
		integer, err := jsonschema.ForType(t.Key(), nil)
		if err != nil {
			return nil, err
		}
		s.PropertyNames = IntegerKeys(integer)
	default:
		return nil, fmt.Errorf("JSON cannot hold a %v; use strings or integers as keys", t)
	}
	return OrNull(s), err
}

func (w *walk) array(t reflect.Type, pointer string) (*jsonschema.Schema, error) {
	item := t.Elem()
	if t.Kind() == reflect.Slice && item.Kind() == reflect.Uint8 && !marshals(item) {
		return OrNull(&jsonschema.Schema{Type: "string", ContentEncoding: "base64"}), nil
	}
	items, err := w.schema(item, pointer+"/items")
	s := &jsonschema.Schema{Type: "array", Items: items}
	if t.Kind() == reflect.Array {
		s.MinItems, s.MaxItems = new(t.Len()), new(t.Len())
		return s, err
	}
	return OrNull(s), err
}

// OfOutput describes what the app's own code writes for an empty value, which is
// all that can be known of it. If that fails, the schema allows anything.
func OfOutput(encode func(any) ([]byte, error), empty any) (s *jsonschema.Schema) {
	defer func() {
		if recover() != nil {
			s = &jsonschema.Schema{}
		}
	}()
	var sample any
	data, err := encode(empty)
	if err != nil || json.Unmarshal(data, &sample) != nil {
		return &jsonschema.Schema{}
	}
	return ofSample(sample)
}

func ofSample(sample any) *jsonschema.Schema {
	s := &jsonschema.Schema{}
	switch sample := sample.(type) {
	case bool:
		s.Type = "boolean"
	case float64:
		s.Type = "number"
	case string:
		s.Type = "string"
	case []any:
		s.Type, s.Items = "array", &jsonschema.Schema{}
	case map[string]any:
		s.Type, s.Properties = "object", map[string]*jsonschema.Schema{}
		for name, value := range sample {
			s.Properties[name] = ofSample(value)
		}
	}
	return s
}

// OrNull makes the schema allow null too.
func OrNull(s *jsonschema.Schema) *jsonschema.Schema {
	switch {
	case s.Ref != "":
		return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{s, {Type: "null"}}}
	case s.Type != "":
		s.Type, s.Types = "", []string{s.Type, "null"}
	}
	return s
}

func marshals(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

// implements counts pointer methods, since the bus encodes a payload through a pointer.
func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}
