package loop

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// step is a client's handler publishing to a topic.
type step struct{ client, topic string }

// trail is the steps that a chain has taken since it became suspect, the latest
// first. It ends when a step comes again, which bounds its length.
type trail struct {
	step
	earlier *trail
}

// cycle is steps in their order, of which the last leads to the first.
type cycle []step

// cycle returns the steps since the latest one was taken before, or nil if it is new.
func (t *trail) cycle() cycle {
	steps := cycle{t.step}
	for at := t.earlier; at != nil; at = at.earlier {
		if at.step == t.step {
			slices.Reverse(steps)
			return steps
		}
		steps = append(steps, at.step)
	}
	return nil
}

// String begins with the step that sorts first, so that a cycle always reads the same.
func (c cycle) String() string {
	first := slices.Index(c, slices.MinFunc(c, func(x, y step) int {
		return cmp.Or(cmp.Compare(x.client, y.client), cmp.Compare(x.topic, y.topic))
	}))
	steps := slices.Concat(c[first:], c[:first])
	handled := steps[len(steps)-1].topic
	var parts []string
	for _, s := range steps {
		parts = append(parts, fmt.Sprintf("%s handles %s and publishes %s", s.client, handled, s.topic))
		handled = s.topic
	}
	return strings.Join(parts, "; ")
}
