package busfx

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// undeclaredPublishers reports the publishers that the module needs and does not declare.
// It only serves to word the error: fx refuses whatever is overlooked here.
func (m Module) undeclaredPublishers(all []Module) []error {
	var seen []reflect.Type
	for _, p := range manifest.Of(m.manifest).Publishes {
		seen = append(seen, p.Publisher)
	}
	var mistakes []error
	for _, function := range signatures(reflect.ValueOf(m.options)) {
		for _, parameter := range function.parameters {
			payload := payloadOf(parameter.typ)
			if payload == nil || slices.Contains(seen, parameter.typ) {
				continue
			}
			seen = append(seen, parameter.typ)
			mistakes = append(mistakes, fmt.Errorf(
				"busfx: module %q asks for a publisher of %s, which it does not declare; add bus.Publishes for that topic to its manifest",
				m.manifest.Name(), describeTopic(payload, all)))
		}
	}
	return mistakes
}

// payloadOf returns T for a *bus.Publisher[T], and otherwise nil.
func payloadOf(t reflect.Type) reflect.Type {
	if t.Kind() != reflect.Pointer || t.Elem().PkgPath() != reflect.TypeFor[bus.Bus]().PkgPath() || !strings.HasPrefix(t.Elem().Name(), "Publisher[") {
		return nil
	}
	publish, _ := t.MethodByName("Publish")
	return publish.Type.In(2) // after the receiver and the context
}

// describeTopic names a payload type's topic, if some manifest knows it.
func describeTopic(payload reflect.Type, modules []Module) string {
	var names []string
	add := func(topic manifest.Topic) {
		name := fmt.Sprintf("%q", topic.Name)
		if topic.Payload == payload && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, m := range modules {
		for _, p := range manifest.Of(m.manifest).Publishes {
			add(p.Topic)
		}
		for _, s := range manifest.Of(m.manifest).Subscribes {
			add(s.Topic)
		}
	}
	if len(names) == 0 {
		return fmt.Sprintf("the topic with the payload %v", payload)
	}
	return fmt.Sprintf("%s (payload %v)", strings.Join(names, " or "), payload)
}
