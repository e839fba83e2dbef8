package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// SubscribeOption changes one subscription.
type SubscribeOption struct {
	optionHandle //nolint:unused // read through manifest.DatabaseOf
	apply        func(*manifest.Subscription)
}

// Optional lets a module subscribe to a topic that nobody on the bus
// publishes, such as one from a module that is not always installed.
func Optional() SubscribeOption {
	return SubscribeOption{apply: func(s *manifest.Subscription) { s.Optional = true }}
}

// FromOldest makes a subscription that is new to a durable store begin with the
// oldest retained event, so that a new module can fill its tables. Memory
// retains nothing, so there it changes nothing.
func FromOldest() SubscribeOption {
	return SubscribeOption{apply: func(s *manifest.Subscription) { s.FromOldest = true }}
}

// On SQLite the change would wait for the caller's own transaction. Every store
// refuses it, so that what passes in memory also runs there.
var errInTransaction = errors.New("a subscription cannot be part of a transaction; change it before or after Transact or Once")

// Subscription is a client's handler for a topic.
type Subscription struct {
	client *Client
	about  manifest.Subscription
	stored driver.Subscription
}

// Subscribe makes the client handle the topic's events from now on. A handler's
// error leads to a retry. The context covers only this call, and must not be
// that of an open transaction.
func Subscribe[T any](ctx context.Context, client *Client, topic Topic[T], handler func(context.Context, Event[T]) error, options ...SubscribeOption) (*Subscription, error) {
	if client == nil {
		return nil, errNilClient
	}
	about := describeSubscription(topic.describe(), options)
	return client.subscribe(ctx, about, deliverTo(client, about, handler))
}

// SubscribeAll makes the client handle every topic, present and future, and must
// be its only subscription. A payload has its topic's type or, if only another
// process knows that type, is a [encoding/json.RawMessage]. An event arrives as
// the newest version of its topic that the bus knows (see [UpgradedFrom]).
//
// The handler also gets the events that it publishes, and must not answer those.
// The bus warns of such a loop in its log, and does not break it.
func SubscribeAll(ctx context.Context, client *Client, handler Handler, options ...SubscribeOption) (*Subscription, error) {
	if client == nil {
		return nil, errNilClient
	}
	about := describeSubscription(allTopics(), options)
	return client.subscribe(ctx, about, deliverAllTo(client, about, handler))
}

// Unsubscribe ends the subscription, on a durable store for all processes. What
// was queued for it is dropped and counted. It does not wait for a running
// handler. A second call does nothing. Like Subscribe, it refuses the context
// of an open transaction.
func (s *Subscription) Unsubscribe(ctx context.Context) error {
	c, topic := s.client, s.about.Name
	if scopeOf(ctx).inTransaction() {
		return fmt.Errorf("bus: unsubscribing %s from %q: %w", c.title(), topic, errInTransaction)
	}
	c.changing.Lock()
	defer c.changing.Unlock()

	c.bus.mu.Lock()
	active := c.subscribes[topic] == s
	c.bus.mu.Unlock()
	if !active {
		return nil
	}
	if err := c.queue.Unsubscribe(ctx, &s.stored); err != nil {
		return fmt.Errorf("bus: unsubscribing %s from %q: %w", c.title(), topic, err)
	}
	c.bus.mu.Lock()
	defer c.bus.mu.Unlock()
	delete(c.subscribes, topic)
	return nil
}

func allTopics() manifest.Topic { return manifest.Topic{Name: driver.AllTopics} }

func describeSubscription(topic manifest.Topic, options []SubscribeOption) manifest.Subscription {
	s := manifest.Subscription{Topic: topic}
	for _, option := range options {
		if option.apply != nil {
			option.apply(&s)
		}
		if database := manifest.DatabaseOf(&option); database != nil {
			s.Database = database
		}
	}
	return s
}

func newSubscription(c *Client, about manifest.Subscription, handler driver.Handler) *Subscription {
	return &Subscription{client: c, about: about, stored: driver.Subscription{
		Topic: about.Name, FormerNames: about.AllNames()[1:], FromOldest: about.FromOldest, Handler: handler,
	}}
}

func (c *Client) subscribe(ctx context.Context, about manifest.Subscription, handler driver.Handler) (*Subscription, error) {
	if scopeOf(ctx).inTransaction() {
		return nil, fmt.Errorf("bus: subscribing %s to %q: %w", c.title(), about.Name, errInTransaction)
	}
	if err := c.shareTransactions(&handler, about, nil); err != nil {
		return nil, err
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	s := newSubscription(c, about, handler)
	if err := c.addSubscription(s); err != nil {
		return nil, err
	}
	if err := c.queue.Subscribe(ctx, &s.stored); err != nil {
		c.bus.mu.Lock()
		defer c.bus.mu.Unlock()
		delete(c.subscribes, about.Name)
		return nil, fmt.Errorf("bus: subscribing %s to %q: %w", c.title(), about.Name, err)
	}
	return s, nil
}

// addSubscription starts the workers before the store hears of the
// subscription, so that a Stop in between never faces a queue without workers.
func (c *Client) addSubscription(s *Subscription) error {
	b := c.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopping.Load() && c.workers == nil {
		return ErrStopped
	}
	if err := c.checkSubscription(s.about, s.stored.Handle != nil); err != nil {
		return err
	}
	c.subscribes[s.about.Name] = s // first, as claimTopics checks the subscriptions
	if err := b.claimTopics(c, s.about.Topic); err != nil {
		delete(c.subscribes, s.about.Name)
		return err
	}
	c.startWorkers()
	return nil
}
