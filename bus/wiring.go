package bus

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/internal/library/suggest"
)

// The checks in this file need Bus.mu, once their client is on the bus.

const nameRule = "use 1 to 64 of A-Z a-z 0-9 . _ -"

func (b *Bus) checkClient(c *Client) error {
	if b.stopping.Load() {
		return ErrStopped
	}
	if b.clients[c.name] != nil {
		return fmt.Errorf("bus: %s is registered twice; register it once, or give one of them another name", c.title())
	}
	names := append([]string{c.name}, c.formerNames()...)
	for _, name := range names {
		if !driver.ValidName(name) {
			return fmt.Errorf("bus: %.80q is not a valid name for a module or client; %s", name, nameRule)
		}
		if other := cmp.Or(b.clients[name], b.renamed[name]); other != nil {
			return fmt.Errorf("bus: %s and %s both claim the name %q, and would share a queue; take it out of FormerlyNamed, or use another name",
				other.title(), c.title(), name)
		}
	}
	return nil
}

func (c *Client) checkSubscription(about manifest.Subscription, hasHandler bool) error {
	topic := about.Name
	if err := checkBatchOptions(about); err != nil {
		return fmt.Errorf("bus: %s subscribes to %q %w", c.title(), topic, err)
	}
	switch {
	case !hasHandler:
		return fmt.Errorf("bus: %s subscribes to %q with a nil handler; give it a function", c.title(), topic)
	case c.options.PerProcess && about.FromOldest:
		return fmt.Errorf("bus: %s is PerProcess, so it gets %q from each start on; remove FromOldest", c.title(), topic)
	case c.options.PerProcess && about.Database != nil:
		return fmt.Errorf("bus: %s is PerProcess, so it cannot handle %q exactly once in a transaction; use a plain subscription, or a second client", c.title(), topic)
	case c.subscribes[topic] != nil:
		return fmt.Errorf("bus: %s subscribes to %q twice; do both jobs in one handler, or use a second client", c.title(), topic)
	case c.subscribes[driver.AllTopics] != nil || topic == driver.AllTopics && len(c.subscribes) > 0:
		return fmt.Errorf("bus: %s subscribes both to every topic and to a single one, so it cannot add %q; use a second client", c.title(), topic)
	}
	return nil
}

// checkWiring reports every mistake that shows only in the whole graph.
func (b *Bus) checkWiring() error {
	var all []error
	published := b.publishedTopics()
	for _, c := range b.sortedClients() {
		all = append(all, c.checkPublishers(published), c.checkBound())
	}
	return errors.Join(all...)
}

func (b *Bus) publishedTopics() map[string]bool {
	published := map[string]bool{}
	for _, c := range b.clients {
		for topic := range c.publishes {
			published[topic] = true
		}
	}
	return published
}

func (c *Client) checkPublishers(published map[string]bool) error {
	if c.manifest == nil || c.placement == off || c.bus.testHooks != nil {
		return nil
	}
	hasPublisher := func(version manifest.Topic) bool {
		_, own := c.publishes[version.Name]
		return own || published[version.Name]
	}
	var all []error
	for _, s := range c.manifest.about.Subscribes {
		if !slices.ContainsFunc(s.Versions(), hasPublisher) && !s.Optional && s.Name != driver.AllTopics {
			remedy := suggest.DidYouMean(s.Name, slices.Collect(maps.Keys(published)),
				"register the module that does, or mark the subscription bus.Optional()")
			all = append(all, fmt.Errorf("bus: %s subscribes to %q, which no module publishes; %s", c.title(), s.Name, remedy))
		}
	}
	return errors.Join(all...)
}

func (c *Client) checkBound() error {
	if c.manifest == nil || c.placement != here {
		return nil
	}
	var all []error
	for _, s := range c.manifest.about.Subscribes {
		if c.subscribes[s.Name].stored.Handle == nil {
			all = append(all, fmt.Errorf("bus: the handler of %s for %q has no receiver; pass a %v to Client.Bind before Start", c.title(), s.Name, s.Receiver))
		}
	}
	return errors.Join(all...)
}
