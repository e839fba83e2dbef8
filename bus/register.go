package bus

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// registerTimeout bounds a durable store's work for Register, which has no context.
const registerTimeout = time.Minute

// Register adds a module. Its subscriptions collect events from now on, and
// its handlers need their receivers from [Client.Bind] before the bus starts.
func (b *Bus) Register(m *Manifest) (*Client, error) {
	return b.register(m, here)
}

// RegisterElsewhere adds a module that another process runs on the same durable
// store. It takes part in the wiring checks and gets its stored subscriptions,
// so it misses nothing even if it has never started.
func (b *Bus) RegisterElsewhere(m *Manifest) error {
	_, err := b.register(m, elsewhere)
	return err
}

// RegisterOff adds a module that is switched off. It needs no receivers, and
// modules that subscribe to its topics still start. It gets no events, so it
// never makes a publisher wait.
//
// On a durable store it is off for all processes, from when none that has it on
// is running until one calls [Bus.Register] for it. Its backlog and dead letters
// are kept for then. Events released meanwhile pass it by; [Bus.Replay] fetches them.
func (b *Bus) RegisterOff(m *Manifest) error {
	_, err := b.register(m, off)
	return err
}

// placement says where a client's handlers run.
type placement uint8

const (
	here placement = iota
	elsewhere
	off
)

func (b *Bus) register(m *Manifest, where placement) (*Client, error) {
	if m == nil {
		return nil, errors.New("bus: the manifest is nil; make one with bus.NewManifest")
	}
	c := &Client{bus: b, name: m.Name(), manifest: m, placement: where}
	stored, err := c.readManifest()
	if err != nil {
		return nil, err
	}
	if err := b.admitModule(c); err != nil {
		return nil, err
	}
	if len(stored) == 0 || c.offWithoutStore() {
		return c, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), registerTimeout)
	defer cancel()
	if err := c.queue.Subscribe(ctx, stored...); err != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.removeClient(c)
		return nil, fmt.Errorf("bus: storing the subscriptions of %s: %w", c.title(), err)
	}
	return c, nil
}

// offWithoutStore reports whether the module is off on a store that no other process or
// run shares. It then just has no subscriptions, and the store need not know why.
func (c *Client) offWithoutStore() bool {
	_, durable := c.bus.store.(driver.Archive)
	return c.placement == off && !durable
}

// readManifest fills in a new client, and returns the subscriptions for the store.
func (c *Client) readManifest() ([]*driver.Subscription, error) {
	var options ClientOptions
	given := c.manifest.options
	if len(given) > 1 {
		return nil, fmt.Errorf("bus: %s uses bus.Configure %d times; merge them into one", c.title(), len(given))
	}
	if len(given) == 1 {
		options = given[0]
	}
	if err := c.configure(options); err != nil {
		return nil, err
	}

	about := c.manifest.about
	injected := !manifest.Of(c.manifest).MakesPublishers
	byPayload := map[reflect.Type]string{}
	for _, p := range about.Publishes {
		if other, ok := byPayload[p.Payload]; ok && other != p.Name && injected {
			return nil, fmt.Errorf("bus: %s publishes %q and %q with one payload type, %v, so their publishers cannot be told apart; give each topic its own type",
				c.title(), other, p.Name, p.Payload)
		}
		byPayload[p.Payload] = p.Name
		c.publishes[p.Name] = p
	}
	var stored []*driver.Subscription
	for i, declared := range about.Subscribes {
		if err := c.checkSubscription(declared, c.manifest.binders[i] != nil); err != nil {
			return nil, err
		}
		s := newSubscription(c, declared, driver.Handler{})
		c.subscribes[declared.Name] = s
		stored = append(stored, &s.stored)
	}
	return stored, nil
}

func (b *Bus) admitModule(c *Client) error {
	about := c.manifest.about
	var topics []manifest.Topic
	for _, p := range about.Publishes {
		topics = append(topics, p.Topic)
	}
	for _, s := range about.Subscribes {
		topics = append(topics, s.Topic)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.checkClient(c); err != nil {
		return err
	}
	if b.started {
		if err := c.checkPublishers(b.publishedTopics()); err != nil {
			return err
		}
	}
	if err := b.claimTopics(c, topics...); err != nil {
		return err
	}
	return b.addClient(c)
}

// Bind gives the handlers in the client's manifest their receivers, matching
// them by type. It may be called several times, but binds each handler once.
func (c *Client) Bind(receivers ...any) error {
	if c.manifest == nil {
		return fmt.Errorf("bus: %s has no manifest, so there is nothing to bind; use bus.Subscribe", c.title())
	}
	chosen, err := c.matchReceivers(receivers)
	if err != nil {
		return err
	}
	// Binding runs middleware constructors, so it happens outside the lock.
	handlers := map[string]driver.Handler{}
	for i, declared := range c.manifest.about.Subscribes {
		receiver := chosen[declared.Name]
		if receiver == nil {
			continue
		}
		handler := c.manifest.binders[i](c, receiver)
		if err := c.shareTransactions(&handler, declared, receiver); err != nil {
			return err
		}
		handlers[declared.Name] = handler
	}

	c.bus.mu.Lock()
	defer c.bus.mu.Unlock()
	for topic := range handlers {
		if c.subscribes[topic].stored.Handle != nil {
			return fmt.Errorf("bus: the handler of %s for %q already has a receiver; bind it once", c.title(), topic)
		}
	}
	for topic, handler := range handlers {
		c.subscribes[topic].stored.Handler = handler
	}
	c.startWorkers()
	return nil
}

// matchReceivers returns, by topic, the receiver that fits each handler.
func (c *Client) matchReceivers(receivers []any) (map[string]any, error) {
	chosen := map[string]any{}
	for _, receiver := range receivers {
		value := reflect.ValueOf(receiver)
		if !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil() {
			return nil, fmt.Errorf("bus: %s was given a nil receiver (%T); construct it before Bind", c.title(), receiver)
		}
		before := len(chosen)
		for _, s := range c.manifest.about.Subscribes {
			fits := value.Type() == s.Receiver || s.Receiver.Kind() == reflect.Interface && value.Type().Implements(s.Receiver)
			if !fits {
				continue
			}
			if chosen[s.Name] != nil {
				return nil, fmt.Errorf("bus: two receivers fit the handler of %s for %q, %T and %T; give Bind one", c.title(), s.Name, chosen[s.Name], receiver)
			}
			chosen[s.Name] = receiver
		}
		if len(chosen) == before && len(c.manifest.binders) > 0 {
			return nil, fmt.Errorf("bus: no handler of %s has the receiver %T; give Bind the types named in its manifest, such as %v",
				c.title(), receiver, c.manifest.about.Subscribes[0].Receiver)
		}
	}
	return chosen, nil
}
