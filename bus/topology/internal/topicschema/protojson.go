package topicschema

import (
	"math"

	"github.com/google/jsonschema-go/jsonschema"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/bus/internal/schema"
)

const nullValue = "google.protobuf.NullValue"

// ofProtojson returns the schema of what protojson writes for the message, with the topic's options.
func ofProtojson(topic manifest.Topic, empty protoreflect.Message) (*jsonschema.Schema, error) {
	w := protoWalk{
		protoNames: usesProtoNames(topic, empty), enumNumbers: usesEnumNumbers(topic, empty),
		open: map[protoreflect.FullName]string{},
	}
	s := w.message(empty.Descriptor(), "#")
	if w.parts > schema.MaxParts {
		return nil, schema.TooManyParts()
	}
	return s, nil
}

type protoWalk struct {
	protoNames, enumNumbers bool
	open                    map[protoreflect.FullName]string // the messages being described, and the pointers to their schemas
	parts                   int
}

func (w *protoWalk) message(message protoreflect.MessageDescriptor, pointer string) *jsonschema.Schema {
	if s := wellKnown(message); s != nil {
		return s
	}
	if outer, ok := w.open[message.FullName()]; ok {
		return &jsonschema.Schema{Ref: outer}
	}
	w.open[message.FullName()] = pointer
	defer delete(w.open, message.FullName())

	s := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	for i := 0; i < message.Fields().Len() && w.parts <= schema.MaxParts; i++ {
		w.parts++
		field := message.Fields().Get(i)
		name := field.JSONName()
		if w.protoNames {
			name = field.TextName()
		}
		property := w.field(field, schema.PropertyPointer(pointer, name))
		if oneof := field.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
			property.Description = schema.InOneof + string(oneof.Name())
		}
		if field.Cardinality() == protoreflect.Required {
			property.Description = schema.MustBeSet
		}
		s.Properties[name] = property
		s.PropertyOrder = append(s.PropertyOrder, name)
	}
	return s
}

func (w *protoWalk) field(field protoreflect.FieldDescriptor, pointer string) *jsonschema.Schema {
	switch {
	case field.IsMap():
		values := w.value(field.MapValue(), pointer+"/additionalProperties")
		return &jsonschema.Schema{Type: "object", AdditionalProperties: values, PropertyNames: protoKeys(field.MapKey().Kind())}
	case field.IsList():
		return &jsonschema.Schema{Type: "array", Items: w.value(field, pointer+"/items")}
	}
	return w.value(field, pointer)
}

func (w *protoWalk) value(field protoreflect.FieldDescriptor, pointer string) *jsonschema.Schema {
	switch {
	case field.Message() != nil:
		return w.message(field.Message(), pointer)
	case field.Enum() != nil:
		return w.enum(field.Enum())
	}
	return protoScalar(field.Kind())
}

func (w *protoWalk) enum(enum protoreflect.EnumDescriptor) *jsonschema.Schema {
	if enum.FullName() == nullValue {
		return &jsonschema.Schema{Type: "null"}
	}
	s := &jsonschema.Schema{}
	for i := range enum.Values().Len() {
		value := enum.Values().Get(i)
		if w.enumNumbers {
			s.Type, s.Enum = "integer", append(s.Enum, float64(value.Number())) // as it is read back from a file
		} else {
			s.Type, s.Enum = "string", append(s.Enum, string(value.Name()))
		}
	}
	return s
}

func protoScalar(kind protoreflect.Kind) *jsonschema.Schema {
	switch kind {
	case protoreflect.BoolKind:
		return &jsonschema.Schema{Type: "boolean"}
	case protoreflect.StringKind:
		return &jsonschema.Schema{Type: "string"}
	case protoreflect.BytesKind:
		return &jsonschema.Schema{Type: "string", ContentEncoding: "base64"}
	case protoreflect.FloatKind:
		return &jsonschema.Schema{Type: "number", Minimum: new(-math.MaxFloat32), Maximum: new(math.MaxFloat32)}
	case protoreflect.DoubleKind:
		return &jsonschema.Schema{Type: "number"}
	}
	s := protoInteger(kind)
	if has64Bits := s.Maximum == nil; has64Bits {
		return schema.Quoted(s)
	}
	return s
}

// protoInteger leaves out the limits of 64 bits, as [Of] does.
func protoInteger(kind protoreflect.Kind) *jsonschema.Schema {
	s := &jsonschema.Schema{Type: "integer"}
	switch kind {
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		s.Minimum, s.Maximum = new(float64(math.MinInt32)), new(float64(math.MaxInt32))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		s.Minimum, s.Maximum = new(0.0), new(float64(math.MaxUint32))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		s.Minimum = new(0.0)
	}
	return s
}

// protoKeys returns the schema of a map's keys, or nil for strings.
func protoKeys(kind protoreflect.Kind) *jsonschema.Schema {
	switch kind {
	case protoreflect.StringKind:
		return nil
	case protoreflect.BoolKind:
		return &jsonschema.Schema{Enum: []any{"false", "true"}}
	}
	return schema.IntegerKeys(protoInteger(kind))
}

// wellKnown returns the schema of a message that has its own form in JSON, or nil.
func wellKnown(message protoreflect.MessageDescriptor) *jsonschema.Schema {
	if message.FullName().Parent() != "google.protobuf" {
		return nil
	}
	switch message.Name() {
	case "Timestamp":
		return &jsonschema.Schema{Type: "string", Format: "date-time"}
	case "Duration":
		return &jsonschema.Schema{Type: "string", Format: "protobuf-duration"}
	case "FieldMask":
		return &jsonschema.Schema{Type: "string", Format: "protobuf-field-mask"}
	case "Any":
		return &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{"@type": {Type: "string"}}}
	case "Struct":
		return &jsonschema.Schema{Type: "object", AdditionalProperties: &jsonschema.Schema{}}
	case "ListValue":
		return &jsonschema.Schema{Type: "array", Items: &jsonschema.Schema{}}
	case "Value":
		return &jsonschema.Schema{}
	case "BoolValue", "StringValue", "BytesValue", "FloatValue", "DoubleValue", "Int32Value", "Int64Value", "UInt32Value", "UInt64Value":
		return protoScalar(message.Fields().ByName("value").Kind())
	}
	return nil
}
