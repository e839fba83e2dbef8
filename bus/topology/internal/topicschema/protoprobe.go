package topicschema

import (
	"bytes"
	"reflect"
	"strconv"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// A topic's encoding is a pair of functions. This file calls them, to learn
// whether they are protojson's, and with which options.

// protojsonMessage returns an empty message of the topic's type, or nil if that
// is no protobuf message or its encoding is not protojson.
func protojsonMessage(topic manifest.Topic) protoreflect.Message {
	message := emptyMessage(topic)
	if message == nil {
		return nil
	}
	data, err := encodeMessage(topic, message)
	if err != nil {
		return message // protojson refuses some empty messages, such as one with a required field
	}
	err = protojson.UnmarshalOptions{AllowPartial: true}.Unmarshal(data, message.New().Interface())
	if err != nil {
		return nil
	}
	return message
}

// emptyMessage first asks the topic's decoder, as neither an interface nor a dynamic message has a type that tells.
func emptyMessage(topic manifest.Topic) (empty protoreflect.Message) {
	if !topic.Payload.Implements(reflect.TypeFor[proto.Message]()) {
		return nil
	}
	defer func() { _ = recover() }() // without a message, the encoding is described like any other

	decoded, _ := topic.Decode([]byte("{}")) // a message that lacks a required field will do
	payload := reflect.ValueOf(decoded).Elem()
	if payload.IsZero() {
		payload = reflect.ValueOf(emptyPayload(topic.Payload)).Elem()
	}
	return payload.Interface().(proto.Message).ProtoReflect().New()
}

func encodeMessage(topic manifest.Topic, message protoreflect.Message) ([]byte, error) {
	pointer, value := reflect.New(topic.Payload), reflect.ValueOf(message.Interface())
	if value.Type().AssignableTo(topic.Payload) { // not so if the payload only embeds the message
		pointer.Elem().Set(value)
	}
	return topic.Encode(pointer.Interface())
}

// usesProtoNames reports whether the encoding writes order_id, and not orderId.
func usesProtoNames(topic manifest.Topic, empty protoreflect.Message) bool {
	field, data := encodeSample(topic, empty, func(f protoreflect.FieldDescriptor) bool { return f.JSONName() != f.TextName() })
	return field != nil && bytes.Contains(data, []byte(strconv.Quote(field.TextName())+":"))
}

// usesEnumNumbers reports whether the encoding writes an enum's numbers, and not its names.
func usesEnumNumbers(topic manifest.Topic, empty protoreflect.Message) bool {
	field, data := encodeSample(topic, empty, func(f protoreflect.FieldDescriptor) bool {
		enum := valueField(f).Enum()
		return enum != nil && enum.FullName() != nullValue && enum.Values().Len() > 1
	})
	return field != nil && !bytes.Contains(data, []byte(strconv.Quote(string(sampleEnum(valueField(field).Enum()).Name()))))
}

// encodeSample encodes a message in which one wanted field is set, at any depth. It returns nil if it cannot.
func encodeSample(topic manifest.Topic, empty protoreflect.Message, wanted func(protoreflect.FieldDescriptor) bool) (protoreflect.FieldDescriptor, []byte) {
	path := findField(empty.Descriptor(), wanted, map[protoreflect.FullName]bool{})
	if path == nil {
		return nil, nil
	}
	sample := empty.New()
	fill(sample, path)
	data, err := encodeMessage(topic, sample)
	if err != nil {
		return nil, nil
	}
	return path[len(path)-1], data
}

// findField returns the fields that lead to the first wanted one, or nil.
func findField(message protoreflect.MessageDescriptor, wanted func(protoreflect.FieldDescriptor) bool, seen map[protoreflect.FullName]bool) []protoreflect.FieldDescriptor {
	if message == nil || seen[message.FullName()] || wellKnown(message) != nil {
		return nil
	}
	seen[message.FullName()] = true
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		if wanted(field) {
			return []protoreflect.FieldDescriptor{field}
		}
		if rest := findField(valueField(field).Message(), wanted, seen); rest != nil {
			return append([]protoreflect.FieldDescriptor{field}, rest...)
		}
	}
	return nil
}

// fill sets the fields along the path, and the required ones on the way, without which protojson writes nothing.
func fill(message protoreflect.Message, path []protoreflect.FieldDescriptor) {
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch {
		case len(path) > 0 && field == path[0]:
			setSample(message, field, path[1:])
		case field.Cardinality() == protoreflect.Required && field.Message() == nil, field.FullName() == "google.protobuf.Value.bool_value":
			setSample(message, field, nil) // a Value must hold something too
		}
	}
}

func setSample(message protoreflect.Message, field protoreflect.FieldDescriptor, rest []protoreflect.FieldDescriptor) {
	switch {
	case field.IsMap():
		entries := message.Mutable(field).Map()
		entries.Set(field.MapKey().Default().MapKey(), sampleValue(field.MapValue(), entries.NewValue(), rest))
	case field.IsList():
		list := message.Mutable(field).List()
		list.Append(sampleValue(field, list.NewElement(), rest))
	default:
		message.Set(field, sampleValue(field, message.NewField(field), rest))
	}
}

// sampleValue turns an empty value into one that protojson does not leave out.
func sampleValue(field protoreflect.FieldDescriptor, empty protoreflect.Value, rest []protoreflect.FieldDescriptor) protoreflect.Value {
	switch value := empty.Interface().(type) {
	case protoreflect.Message:
		fill(value, rest)
		return empty
	case protoreflect.EnumNumber:
		return protoreflect.ValueOfEnum(sampleEnum(field.Enum()).Number())
	case bool:
		return protoreflect.ValueOfBool(true)
	case string:
		return protoreflect.ValueOfString("x")
	case []byte:
		return protoreflect.ValueOfBytes([]byte("x"))
	default: // a number
		return protoreflect.ValueOf(reflect.ValueOf(1).Convert(reflect.TypeOf(value)).Interface())
	}
}

// sampleEnum returns the last value, as the first is the default. Of its aliases, it is the one that protojson writes.
func sampleEnum(enum protoreflect.EnumDescriptor) protoreflect.EnumValueDescriptor {
	values := enum.Values()
	return values.ByNumber(values.Get(values.Len() - 1).Number())
}

// valueField returns what describes a map's values, or else the field itself.
func valueField(field protoreflect.FieldDescriptor) protoreflect.FieldDescriptor {
	if field.IsMap() {
		return field.MapValue()
	}
	return field
}
