// Package topicschema gives a topic the JSON Schema of what its encoding writes. It is apart
// from package schema so that the console, which uses that, does not link protobuf.
package topicschema

import (
	"reflect"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/bus/internal/schema"
)

// Of returns the schema of what the topic's encoding writes.
func Of(topic manifest.Topic) (*jsonschema.Schema, error) {
	if err := topic.Check(); err != nil {
		return nil, err
	}
	if topic.Encode == nil {
		return schema.Of(topic.Payload)
	}
	s, err := ofEncoded(topic)
	if err == nil && topic.Payload.Kind() == reflect.Pointer {
		s = schema.OrNull(s)
	}
	return s, err
}

// ofEncoded knows protojson. Any other encoding is known only by what it writes for an empty payload.
func ofEncoded(topic manifest.Topic) (*jsonschema.Schema, error) {
	if message := protojsonMessage(topic); message != nil {
		return ofProtojson(topic, message)
	}
	return schema.OfOutput(topic.Encode, emptyPayload(topic.Payload)), nil
}

// emptyPayload returns a pointer to the zero value or, for a pointer type, to a pointer to one.
func emptyPayload(t reflect.Type) any {
	payload := reflect.New(t)
	if t.Kind() == reflect.Pointer {
		payload.Elem().Set(reflect.New(t.Elem()))
	}
	return payload.Interface()
}
