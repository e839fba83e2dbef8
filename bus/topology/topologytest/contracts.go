package topologytest

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/topology/internal/graph"
	"github.com/plugbus/plugbus/bus/topology/internal/schema"
)

// A test binary's flags must exist before any test runs. The prefix leaves
// -update to the app's own golden files.
var update = flag.Bool("plugbus.update", false, "write the topics' contracts to their golden files")

const howToUpdate = "run this package's tests with -plugbus.update"

// Contracts compares each topic with its JSON Schema in a golden file in dir. It
// fails the test for each change that breaks stored events or subscribers: a
// field removed, renamed or retyped, or a topic removed or renamed without
// [bus.Topic.FormerlyNamed]. New fields and topics pass.
//
// With the flag -plugbus.update, it accepts every change and rewrites the files.
func Contracts[M busfx.Module | *bus.Manifest](t testing.TB, dir string, modules []M) {
	t.Helper()
	current, err := currentContracts(graph.New(graph.Manifests(modules)))
	if err != nil {
		t.Errorf("topologytest: %v", err)
		return
	}
	recorded, err := readContracts(dir)
	if err != nil {
		t.Errorf("topologytest: %v", err)
		return
	}
	if *update {
		if err := writeContracts(dir, recorded, current); err != nil {
			t.Errorf("topologytest: %v", err)
		}
		return
	}
	if len(recorded) == 0 && len(current) > 0 {
		t.Errorf("topologytest: %s has no contracts to compare with; %s, and commit the files", dir, howToUpdate)
		return
	}

	byName := map[string]contract{}
	for _, now := range current {
		for _, name := range now.names() {
			byName[name] = now
		}
	}
	known := map[string]bool{}
	for _, was := range recorded {
		now := byName[was.topic]
		known[now.topic] = true
		if changes := breakingChanges(was, now); len(changes) > 0 {
			affected := graph.Union(was.Publishers, was.Subscribers, now.Publishers, now.Subscribers)
			t.Errorf("%s: topic %q breaks its contract, which affects the modules %s:\n  - %s\nUndo that or, if no stored event or subscriber needs the old form, %s.",
				was.file, was.topic, strings.Join(affected, ", "), strings.Join(changes, "\n  - "), howToUpdate)
		} else if len(schema.Breaks(now.schema, was.schema)) > 0 {
			t.Logf("topic %q has grown; to protect the additions, %s", now.topic, howToUpdate)
		}
	}
	for _, now := range current {
		if !known[now.topic] {
			t.Logf("topic %q is new; to protect it, %s", now.topic, howToUpdate)
		}
	}
}

func currentContracts(g graph.Graph) ([]contract, error) {
	var all []contract
	for _, t := range g.Topics {
		s, err := schema.Of(t.Payload)
		if err != nil {
			return nil, fmt.Errorf("the payload of topic %q, %v: %w", t.Name, t.Payload, err)
		}
		all = append(all, contract{topic: t.Name, schema: s, parties: parties{t.FormerNames, t.Publishers, g.Receivers(t)}})
	}
	return all, nil
}

// breakingChanges takes the zero contract for a topic that is gone.
func breakingChanges(was, now contract) []string {
	if now.schema == nil {
		return []string{fmt.Sprintf("the topic was removed, or renamed without FormerlyNamed(%q)", was.topic)}
	}
	changes := schema.Breaks(was.schema, now.schema)
	for _, name := range was.FormerNames {
		if !slices.Contains(now.names(), name) {
			changes = append(changes, fmt.Sprintf("the topic no longer has FormerlyNamed(%q)", name))
		}
	}
	if len(was.Publishers) > 0 && len(now.Publishers) == 0 {
		changes = append(changes, "no module publishes the topic any more")
	}
	return changes
}
