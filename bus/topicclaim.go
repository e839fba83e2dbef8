package bus

import (
	"fmt"
	"maps"
	"reflect"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// topicClaim records who first used a topic name, and how.
type topicClaim struct {
	payload reflect.Type
	current string // the topic's present name, which differs for a former one
	by      string
}

// claimTopics ties the topics' names to their payload types: all of them, or none. It needs b.mu.
func (b *Bus) claimTopics(c *Client, topics ...manifest.Topic) error {
	fresh := map[string]topicClaim{}
	for _, topic := range topics {
		if topic.Payload == nil {
			continue // a subscription to everything
		}
		for _, name := range append([]string{topic.Name}, topic.FormerNames...) {
			claim, taken := b.topics[name]
			if !taken {
				claim, taken = fresh[name]
			}
			switch {
			case !driver.ValidName(name):
				return fmt.Errorf("bus: %s uses the topic %.80q, which is not a valid name; %s", c.title(), name, nameRule)
			case !taken:
				fresh[name] = topicClaim{payload: topic.Payload, current: topic.Name, by: c.title()}
			case claim.current != topic.Name:
				return fmt.Errorf("bus: the topic name %q means %q to %s but %q to %s; share one Topic value, or take the name out of FormerlyNamed",
					name, claim.current, claim.by, topic.Name, c.title())
			case claim.payload != topic.Payload:
				return fmt.Errorf("bus: topic %q has the payload type %v in %s but %v in %s; share one Topic value, or rename one topic",
					name, claim.payload, claim.by, topic.Payload, c.title())
			}
		}
	}
	maps.Copy(b.topics, fresh)
	return nil
}
