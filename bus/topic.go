package bus

import (
	"reflect"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// Topic is a name with a payload type. It is a plain value that belongs to no
// bus, and is usually a package-level variable beside that type.
type Topic[T any] struct {
	name        string
	formerNames []string
	key         func(T) string
}

// NewTopic returns the topic with the given name. A bus checks the name when
// it first meets the topic.
func NewTopic[T any](name string) Topic[T] { return Topic[T]{name: name} }

// Name returns the topic's name.
func (t Topic[T]) Name() string { return t.name }

// KeyedBy returns a copy of the topic that takes each event's key from its
// payload. Events with one key stay in order, across topics too. A key has at
// most 1,024 bytes; an empty one stands for the topic's name.
func (t Topic[T]) KeyedBy(key func(T) string) Topic[T] {
	t.key = key
	return t
}

// FormerlyNamed returns a copy of the topic that also answers to its earlier
// names, so that a rename keeps stored events and subscriptions.
func (t Topic[T]) FormerlyNamed(names ...string) Topic[T] {
	t.formerNames = slices.Concat(t.formerNames, names)
	return t
}

func (t Topic[T]) keyOf(payload T) string {
	if t.key != nil {
		if key := t.key(payload); key != "" {
			return key
		}
	}
	return t.name
}

func (t Topic[T]) describe() manifest.Topic {
	return manifest.Topic{Name: t.name, FormerNames: t.formerNames, Payload: reflect.TypeFor[T](), Keyed: t.key != nil}
}
