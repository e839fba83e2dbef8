package bus

import (
	"fmt"
	"maps"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// topicClaim records who first used a topic name, and how.
type topicClaim struct {
	topic *manifest.Topic // its Name differs from a former name
	by    string

	// successor is the name of the topic that upgrades this one, if any, and successorBy its first user.
	successor, successorBy string
}

// claimTopics ties the names of the topics, and of their older versions, to
// their payloads: all of them, or none. It needs b.mu.
func (b *Bus) claimTopics(c *Client, topics ...manifest.Topic) error {
	changed := map[string]topicClaim{}
	for _, topic := range topics {
		if topic.Payload == nil {
			continue // a subscription to everything
		}
		if err := topic.Check(); err != nil {
			return fmt.Errorf("bus: %s: %w", c.title(), err)
		}
		successor := ""
		for _, version := range topic.Versions() {
			wanted := topicClaim{topic: &version, by: c.title(), successor: successor, successorBy: c.title()}
			if err := b.claimNames(changed, wanted); err != nil {
				return err
			}
			successor = version.Name
		}
	}
	if err := b.checkOutdatedSubscriptions(c, changed); err != nil {
		return err
	}
	maps.Copy(b.topics, changed)
	return nil
}

// claimNames adds the claims on one version's names to changed. It needs b.mu.
func (b *Bus) claimNames(changed map[string]topicClaim, wanted topicClaim) error {
	for _, name := range wanted.topic.OwnNames() {
		if !driver.ValidName(name) {
			return fmt.Errorf("bus: %s uses the topic %.80q, which is not a valid name; %s", wanted.by, name, nameRule)
		}
		claim, taken := changed[name]
		if !taken {
			claim, taken = b.topics[name]
		}
		if !taken {
			claim = wanted
		}
		if err := claim.conflict(name, wanted); err != nil {
			return err
		}
		if claim.successor == "" {
			claim.successor, claim.successorBy = wanted.successor, wanted.successorBy
		}
		changed[name] = claim
	}
	return nil
}

// conflict returns an error unless both claims mean the same by the name.
func (first topicClaim) conflict(name string, second topicClaim) error {
	x, y := first.topic, second.topic
	switch {
	case x.Name != y.Name:
		return fmt.Errorf("bus: the topic name %q means %q to %s but %q to %s; share one Topic value, or take the name out of FormerlyNamed",
			name, x.Name, first.by, y.Name, second.by)
	case x.Payload != y.Payload:
		return fmt.Errorf("bus: topic %q has the payload type %v in %s but %v in %s; share one Topic value, or rename one topic",
			name, x.Payload, first.by, y.Payload, second.by)
	case (x.Encode == nil) != (y.Encode == nil):
		return fmt.Errorf("bus: topic %q has EncodedWith in only one of %s and %s; share one Topic value", name, first.by, second.by)
	case (x.Upgrades != nil || y.Upgrades != nil) && !slices.Equal(x.AllNames(), y.AllNames()):
		return fmt.Errorf("bus: topic %q takes the events of %q in %s but of %q in %s; share the Topic value that UpgradedFrom returns",
			name, x.AllNames(), first.by, y.AllNames(), second.by)
	case first.successor != "" && second.successor != "" && first.successor != second.successor:
		return fmt.Errorf("bus: topic %q is upgraded by %q in %s but by %q in %s; let each version upgrade only the one before it",
			name, first.successor, first.successorBy, second.successor, second.successorBy)
	}
	return nil
}

// checkOutdatedSubscriptions refuses a subscription to a topic that another upgrades,
// whichever came first. The client c may not be on the bus yet. It needs b.mu.
func (b *Bus) checkOutdatedSubscriptions(c *Client, claims map[string]topicClaim) error {
	for _, name := range slices.Sorted(maps.Keys(claims)) {
		claim := claims[name]
		if claim.successor == "" {
			continue
		}
		for _, subscriber := range append(b.sortedClients(), c) {
			if subscriber.subscribes[name] != nil {
				return fmt.Errorf("bus: %s subscribes to %q, and would miss the events of its upgrade %q, which %s uses; subscribe to the upgrade, which gets the events of both",
					subscriber.title(), name, claim.successor, claim.successorBy)
			}
		}
	}
	return nil
}

// newestVersion returns the topic as which events with the name are delivered, or nil if the bus knows none.
func (b *Bus) newestVersion(name string) *manifest.Topic {
	b.mu.Lock()
	defer b.mu.Unlock()
	claim, known := b.topics[name]
	if !known {
		return nil
	}
	claim = b.topics[claim.topic.Name] // an upgrade need not know the former names
	for claim.successor != "" {
		claim = b.topics[claim.successor]
	}
	return claim.topic
}
