package topologytest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/graph"
	"github.com/plugbus/plugbus/bus/internal/schema"
)

// A breach is a recorded contract that the code no longer keeps.
type breach struct {
	was, now contract // now is zero if the topic is gone
	changes  []string
}

func findBreaches(recorded, current []contract) (all []breach) {
	named := byName(current)
	for _, was := range recorded {
		if changes := breakingChanges(was, named); len(changes) > 0 {
			all = append(all, breach{was, named[was.topic], changes})
		}
	}
	return all
}

// breakingChanges compares a recorded contract with the current ones, which are by name.
func breakingChanges(was contract, current map[string]contract) []string {
	now, exists := current[was.topic]
	var changes []string
	if was.UpgradedBy != "" && !slices.Contains(now.newer, current[was.UpgradedBy].topic) {
		changes = append(changes, fmt.Sprintf("%q no longer upgrades it", was.UpgradedBy))
	} else if !exists {
		changes = append(changes, fmt.Sprintf("the topic was removed, or renamed without FormerlyNamed(%q)", was.topic))
	}
	if !exists {
		return changes
	}
	changes = append(changes, schema.Breaks(was.schema, now.schema)...)
	for _, name := range was.FormerNames {
		if !slices.Contains(now.names(), name) {
			changes = append(changes, fmt.Sprintf("the topic no longer has FormerlyNamed(%q)", name))
		}
	}
	if len(was.Publishers) > 0 && !now.published {
		changes = append(changes, "no module publishes the topic any more")
	}
	return changes
}

func (b breach) String() string {
	affected := graph.Union(b.was.Publishers, b.was.Subscribers, b.now.Publishers, b.now.Subscribers)
	remedy := "Undo that. To change the payload, keep this topic and its type, and declare a new topic with bus.UpgradedFrom."
	if b.was.UpgradedBy != "" || b.now.UpgradedBy != "" {
		remedy = "Undo that, as stored events are read through this topic's type and bus.UpgradedFrom."
	}
	return fmt.Sprintf("%s: topic %q breaks its contract, which affects the modules %s:\n  - %s\n%s\nIf no stored event or subscriber needs the old form, %s -plugbus.breaking=%s",
		b.was.file, b.was.topic, strings.Join(affected, ", "), strings.Join(b.changes, "\n  - "), remedy, howToUpdate, b.was.topic)
}
