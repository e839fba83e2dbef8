package bus

import (
	"reflect"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/bus/internal/payloadjson"
)

// Topic is a name with a payload type. It is a plain value that belongs to no
// bus, and is usually a package-level variable beside that type.
type Topic[T any] struct {
	name        string
	formerNames []string
	key         func(T) string

	// These are as in manifest.Topic, except that decode may be nil.
	encode   driver.EncodeFunc
	decode   func([]byte) (any, error)
	upgrades *manifest.Topic
	convert  func(any) (any, error)
	mistake  string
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
// names, so that a rename keeps stored events and subscriptions. If the payload
// changes too, use [UpgradedFrom].
func (t Topic[T]) FormerlyNamed(names ...string) Topic[T] {
	t.formerNames = slices.Concat(t.formerNames, names)
	return t
}

// EncodedWith returns a copy of the topic whose payloads become JSON through
// these functions, such as protojson's, in place of encoding/json. Both must be
// safe for concurrent use. A nil pointer travels as null, and reaches neither.
//
// Publish fails if marshal fails, panics or does not write JSON. An event that
// unmarshal cannot read becomes a dead letter, so let it skip unknown fields. In
// memory payloads stay Go values, and marshal only shows them in dead letters
// and in the console.
func (t Topic[T]) EncodedWith(marshal func(T) ([]byte, error), unmarshal func([]byte) (T, error)) Topic[T] {
	if marshal == nil || unmarshal == nil {
		t.mistake = "has a nil function in EncodedWith; give it both marshal and unmarshal"
		return t
	}
	t.encode, t.decode = payloadjson.EncodeWith(marshal), payloadjson.DecodeWith(unmarshal)
	return t
}

// UpgradedFrom returns a copy of topic that takes the place of old, whose payload
// had another form. Its subscribers also get old's events, converted and in
// order: queued, delayed, dead, replayed or newly published. Modules may still
// publish old, but none on the same bus may subscribe to it. Old may itself
// upgrade an earlier topic.
//
// Give both topics the same keys. The name of the oldest version remains the
// key of events that have none, and the scope of each [IdempotencyKey].
//
// Convert runs before each attempt, and must not change its argument. If it
// fails or panics, the event becomes a dead letter, to redrive after a fix.
func UpgradedFrom[New, Old any](topic Topic[New], old Topic[Old], convert func(Old) (New, error)) Topic[New] {
	if convert == nil {
		topic.mistake = "has a nil function in UpgradedFrom; give it one that converts the old payload"
	}
	if topic.upgrades != nil {
		topic.mistake = "upgrades two topics; let each version upgrade only the one before it"
	}
	topic.upgrades = new(old.describe())
	topic.convert = func(pointer any) (any, error) {
		payload, err := convert(*pointer.(*Old))
		return &payload, err
	}
	return topic
}

func (t Topic[T]) describe() manifest.Topic {
	if t.decode == nil {
		t.decode = payloadjson.Decode[T]
	}
	return manifest.Topic{
		Name: t.name, FormerNames: t.formerNames, Payload: reflect.TypeFor[T](), Keyed: t.key != nil,
		Encode: t.encode, Decode: t.decode, Upgrades: t.upgrades, Convert: t.convert, Mistake: t.mistake,
	}
}
