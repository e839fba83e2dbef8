package bus

import (
	"context"
	"reflect"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// Manifest is a module's name and what it publishes and subscribes to. It is
// plain data that never changes, so many buses can share one.
type Manifest struct {
	manifestHandle
	about   manifest.Module
	options []ClientOptions // more than one is a mistake, which Register reports
	binders []binder        // one for each subscription, in the same order
}

// A binder makes a subscription's handler from a receiver of the declared type.
// It is nil if the module gave no method.
type binder func(c *Client, receiver any) driver.Handler

// Declaration is one line of a manifest.
type Declaration struct{ apply func(*Manifest) }

// NewManifest returns a module's manifest. [Bus.Register] checks it.
func NewManifest(name string, declarations ...Declaration) *Manifest {
	m := &Manifest{about: manifest.Module{Name: name}}
	for _, d := range declarations {
		if d.apply != nil {
			d.apply(m)
		}
	}
	m.manifestHandle = manifest.NewHandle(m.about)
	return m
}

// Name returns the module's name.
func (m *Manifest) Name() string { return m.about.Name }

// Publishes declares that the module publishes the topic. A module gets a
// [Publisher] only for such topics.
func Publishes[T any](topic Topic[T]) Declaration {
	return Declaration{func(m *Manifest) {
		m.about.Publishes = append(m.about.Publishes, manifest.Publication{
			Topic:     topic.describe(),
			Publisher: reflect.TypeFor[*Publisher[T]](),
			New:       func(client any) (any, error) { return NewPublisher(client.(*Client), topic) },
		})
	}}
}

// Subscribes declares that the module handles the topic with a method, written
// as (*Service).onOrderPlaced. [Client.Bind] supplies its receiver.
func Subscribes[S, T any](topic Topic[T], method func(S, context.Context, Event[T]) error, options ...SubscribeOption) Declaration {
	return declareSubscription(describeSubscription(topic.describe(), options), method, deliverTo[T])
}

// SubscribesAll declares that the module handles every topic, as [SubscribeAll] does.
func SubscribesAll[S any](method func(S, context.Context, Event[any]) error, options ...SubscribeOption) Declaration {
	return declareSubscription(describeSubscription(allTopics(), options), method, deliverAllTo)
}

// declareSubscription takes a method whose argument E is one event or a batch.
func declareSubscription[S, E any](
	subscription manifest.Subscription, method func(S, context.Context, E) error,
	deliver func(*Client, manifest.Subscription, func(context.Context, E) error) driver.Handler,
) Declaration {
	subscription.Receiver = reflect.TypeFor[S]()
	var bind binder
	if method != nil {
		bind = func(c *Client, receiver any) driver.Handler {
			s := receiver.(S)
			return deliver(c, subscription, func(ctx context.Context, e E) error { return method(s, ctx, e) })
		}
	}
	return Declaration{func(m *Manifest) {
		m.about.Subscribes = append(m.about.Subscribes, subscription)
		m.binders = append(m.binders, bind)
	}}
}

// Configure sets the module's policy.
func Configure(options ClientOptions) Declaration {
	return Declaration{func(m *Manifest) { m.options = append(m.options, options) }}
}

// FormerlyNamed declares the module's earlier names, so that a rename keeps its
// stored queue and dead letters.
func FormerlyNamed(names ...string) Declaration {
	return Declaration{func(m *Manifest) {
		m.about.FormerNames = append(m.about.FormerNames, names...)
	}}
}
