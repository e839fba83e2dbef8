package topologytest

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/internal/graph"
	"github.com/plugbus/plugbus/bus/internal/schema"
	"github.com/plugbus/plugbus/bus/topology/internal/declared"
	"github.com/plugbus/plugbus/bus/topology/internal/topicschema"
)

// A test binary's flags must exist before any test runs. The prefix leaves
// -update to the app's own golden files.
var (
	update   = flag.Bool("plugbus.update", false, "write the topics' contracts to their golden files, unless a change breaks one")
	breaking = flag.String("plugbus.breaking", "", "with -plugbus.update, accept breaking changes of these `topics`, with commas between")
)

const howToUpdate = "run this package's tests with -plugbus.update"

// Contracts compares each topic with its JSON Schema in a golden file in dir. It
// fails the test for each change that breaks stored events or subscribers: a
// field removed, renamed or retyped, a topic removed or renamed without
// [bus.Topic.FormerlyNamed], or an upgrade dropped. New fields and topics pass.
// So does a topic that [bus.UpgradedFrom] replaces, while its type still reads what was stored.
//
// With the flag -plugbus.update it rewrites the files, or after a breaking change
// none of them. To accept such a change, also name its topic, as in
// -plugbus.breaking=order-placed,order-shipped.
func Contracts[M busfx.Module | *bus.Manifest](t testing.TB, dir string, modules []M) {
	t.Helper()
	current, err := currentContracts(declared.Graph(declared.Manifests(modules)))
	if err != nil {
		t.Errorf("topologytest: %v", err)
		return
	}
	recorded, err := readContracts(dir)
	if err != nil {
		t.Errorf("topologytest: %v", err)
		return
	}
	switch {
	case *update:
		updateContracts(t, dir, recorded, current)
	case len(recorded) == 0 && len(current) > 0:
		t.Errorf("topologytest: %s has no contracts to compare with; %s, and commit the files", dir, howToUpdate)
	default:
		for _, b := range findBreaches(recorded, current) {
			t.Errorf("%v", b)
		}
		logAdditions(t, recorded, current)
	}
}

// updateContracts writes all files or none, so that a harmless change cannot carry a breaking one with it.
func updateContracts(t testing.TB, dir string, recorded, current []contract) {
	t.Helper()
	accepted := strings.FieldsFunc(*breaking, func(r rune) bool { return r == ',' || r == ' ' })
	var broken, refused []string
	for _, b := range findBreaches(recorded, current) {
		broken = append(broken, b.was.topic)
		if !slices.Contains(accepted, b.was.topic) {
			refused = append(refused, b.String())
		}
	}
	if len(refused) > 0 {
		t.Errorf("%s\n\ntopologytest: no file in %s was changed. To accept every break, add -plugbus.breaking=%s",
			strings.Join(refused, "\n\n"), dir, strings.Join(broken, ","))
		return
	}
	if err := writeContracts(dir, recorded, current); err != nil {
		t.Errorf("topologytest: %v", err)
	}
}

func currentContracts(g graph.Graph) ([]contract, error) {
	var all []contract
	for _, v := range g.Versions() {
		s, err := topicschema.Of(v.Topic)
		if err != nil {
			return nil, fmt.Errorf("the payload of topic %q, %v: %w", v.Name, v.Payload, err)
		}
		all = append(all, contract{
			topic: v.Name, schema: s, newer: v.Newer, published: v.Published,
			parties: parties{FormerNames: v.FormerNames, UpgradedBy: v.UpgradedBy(), Publishers: v.Publishers, Subscribers: v.Receivers},
		})
	}
	return all, nil
}

// byName has each contract under its present and its former names.
func byName(contracts []contract) map[string]contract {
	named := map[string]contract{}
	for _, c := range contracts {
		for _, name := range c.names() {
			named[name] = c
		}
	}
	return named
}

// logAdditions points out what the files do not protect yet.
func logAdditions(t testing.TB, recorded, current []contract) {
	t.Helper()
	named, known := byName(current), map[string]bool{}
	for _, was := range recorded {
		now := named[was.topic]
		known[now.topic] = true
		if len(breakingChanges(was, named)) == 0 && len(schema.Breaks(now.schema, was.schema)) > 0 {
			t.Logf("topic %q has grown; to protect the additions, %s", now.topic, howToUpdate)
		}
	}
	for _, now := range current {
		if !known[now.topic] {
			t.Logf("topic %q is new; to protect it, %s", now.topic, howToUpdate)
		}
	}
}
