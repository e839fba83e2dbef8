package topology_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/topology"
)

type cart struct {
	Items []struct {
		SKU *string `json:"s|ku"`
	} `json:"items"`
}

func handle[T any](struct{}, context.Context, bus.Event[T]) error { return nil }

// awkward has names that are keywords, that differ only in punctuation, and that a module and a topic share.
func awkward() []*bus.Manifest {
	end := bus.NewTopic[cart]("end").FormerlyNamed("finish")
	return []*bus.Manifest{
		bus.NewManifest("end", bus.Publishes(end)),
		bus.NewManifest("a.b", bus.Subscribes(end, handle[cart])),
		bus.NewManifest("a-b", bus.Subscribes(bus.NewTopic[func()]("_x_"), handle[func()], bus.Optional())),
		bus.NewManifest("audit", bus.SubscribesAll(handle[any])),
	}
}

func written(t *testing.T, format string, manifests ...*bus.Manifest) string {
	var out strings.Builder
	require.NoError(t, topology.Write(&out, format, manifests))
	return out.String()
}

func TestMermaidKeepsNamesAsText(t *testing.T) {
	require.Equal(t, `flowchart LR
    m0["a-b"]
    m1["a.b"]
    m2["audit"]
    m3["end"]
    t0(["#95;x#95; (no publisher)"])
    style t0 stroke-dasharray: 4 4
    t1(["end"])
    every(["every topic"])
    style every stroke-dasharray: 4 4
    t0 --> m0
    m3 --> t1
    t1 --> m1
    every --> m2
`, written(t, "mermaid", awkward()...))
	require.Contains(t, written(t, "mermaid", bus.NewManifest(`x"]<b>`)), `m0["x#34;#93;#60;b#62;"]`)
}

func TestDOTKeepsNamesAsText(t *testing.T) {
	require.Equal(t, `digraph modules {
    rankdir=LR
    m0 [label="a-b", shape=box]
    m1 [label="a.b", shape=box]
    m2 [label="audit", shape=box]
    m3 [label="end", shape=box]
    t0 [label="_x_ (no publisher)", shape=ellipse, style=dashed]
    t1 [label="end", shape=ellipse]
    every [label="every topic", shape=ellipse, style=dashed]
    t0 -> m0
    m3 -> t1
    t1 -> m1
    every -> m2
}
`, written(t, "dot", awkward()...))
}

func TestJSONListsModulesAndTopics(t *testing.T) {
	require.JSONEq(t, `{"modules": ["a-b", "a.b", "audit", "end"], "topics": [
		{"name": "_x_", "payload": "func()", "keyed": false, "publishers": [], "subscribers": ["a-b", "audit"], "fields": [],
		 "problem": "JSON cannot hold a func(); use another type, or tag the field json:\"-\""},
		{"name": "end", "formerNames": ["finish"], "payload": "topology_test.cart", "keyed": false,
		 "publishers": ["end"], "subscribers": ["a.b", "audit"],
		 "fields": [{"path": "items", "type": "array of object"}, {"path": "items[].s|ku", "type": "string or null"}]}
	]}`, written(t, "json", awkward()...))
	require.JSONEq(t, `{"modules": [], "topics": []}`, written(t, "json"))
}

func TestMarkdownGivesFieldsPublishersAndSubscribers(t *testing.T) {
	text := strings.ReplaceAll(written(t, "markdown", awkward()...), "`", "'")
	require.Contains(t, text, "- Publishers: none\n")
	require.Contains(t, text, `## 'end'

- Payload: 'topology_test.cart'
- Formerly named: 'finish'
- Publishers: 'end'
- Subscribers: 'a.b', 'audit'

| Field | Type |
|---|---|
| 'items' | array of object |
| 'items[].s\|ku' | string or null |
`)
}

func TestOutputIgnoresOrderAndRepeats(t *testing.T) {
	shuffled := slices.Concat(awkward(), awkward())
	slices.Reverse(shuffled)
	for _, format := range []string{"mermaid", "dot", "json", "markdown"} {
		require.Equal(t, written(t, format, awkward()...), written(t, " "+strings.ToUpper(format), shuffled...))
	}
}

func TestWriteReportsItsErrors(t *testing.T) {
	require.ErrorContains(t, topology.Write(io.Discard, "svg", awkward()), "mermaid, dot, json or markdown")
	reader, writer := io.Pipe()
	broken := errors.New("broken")
	reader.CloseWithError(broken)
	require.ErrorIs(t, topology.Write(writer, "dot", awkward()), broken)
}
