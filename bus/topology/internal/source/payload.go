package source

import (
	"reflect"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

type typeName struct{ importPath, name string }

// payloadTypes returns the payload types of every version of the topics, and the types of their fields at any depth.
func payloadTypes(manifests []*bus.Manifest) map[typeName]bool {
	names := map[typeName]bool{}
	seen := map[reflect.Type]bool{}
	var add func(t reflect.Type)
	add = func(t reflect.Type) {
		if t == nil || seen[t] {
			return
		}
		seen[t] = true
		name, _, _ := strings.Cut(t.Name(), "[") // without type arguments
		names[typeName{t.PkgPath(), name}] = true
		switch t.Kind() {
		case reflect.Map:
			add(t.Key())
			add(t.Elem())
		case reflect.Pointer, reflect.Slice, reflect.Array:
			add(t.Elem())
		case reflect.Struct:
			for field := range t.Fields() {
				add(field.Type)
				for _, member := range oneofMembers(t, field) {
					add(member)
				}
			}
		}
	}
	addVersions := func(topic manifest.Topic) {
		for _, version := range topic.Versions() {
			add(version.Payload)
		}
	}
	for _, m := range manifests {
		for _, publication := range manifest.Of(m).Publishes {
			addVersions(publication.Topic)
		}
		for _, subscription := range manifest.Of(m).Subscribes {
			addVersions(subscription.Topic)
		}
	}
	return names
}

// oneofMembers returns the types that a field of a generated message can hold, if it
// is a oneof. That is an interface in Go, so it sets each member and looks at the field.
func oneofMembers(owner reflect.Type, field reflect.StructField) (members []reflect.Type) {
	name, isOneof := field.Tag.Lookup("protobuf_oneof")
	if !isOneof {
		return nil
	}
	sample := reflect.New(owner)
	generated, ok := sample.Interface().(proto.Message)
	if !ok {
		return nil
	}
	message := generated.ProtoReflect()
	fields := message.Descriptor().Oneofs().ByName(protoreflect.Name(name)).Fields()
	for i := range fields.Len() {
		message.Set(fields.Get(i), message.NewField(fields.Get(i)))
		members = append(members, sample.Elem().FieldByIndex(field.Index).Elem().Type())
	}
	return members
}
