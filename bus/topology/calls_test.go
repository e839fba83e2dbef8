package topology_test

import (
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/topology"
)

// writtenWithCalls draws an app in which Gift-Cards calls pricing and hears its
// event, and pricing calls old_tax, a folder with no manifest.
func writtenWithCalls(t *testing.T, format string) string {
	importing := func(paths ...string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte("package p\nimport _ \"mall/modules/" + strings.Join(paths, "\"\nimport _ \"mall/modules/") + "\"\n")}
	}
	root := t.TempDir()
	require.NoError(t, os.CopyFS(root, fstest.MapFS{
		"go.mod":                        {Data: []byte("module mall\n")},
		"modules/giftcards/a.go":        importing("pricing/pricingpb", "pricing/api"),
		"modules/giftcards/b.go":        importing("pricing/api"),
		"modules/giftcards/b_test.go":   importing("old_tax/api"),
		"modules/pricing/module.go":     importing("old_tax/api", "pricing/api"),
		"modules/old_tax/api/client.go": importing("pricing/pricingevents"),
	}))
	t.Chdir(root)
	priced := bus.NewTopic[int]("priced")
	modules := []*bus.Manifest{bus.NewManifest("pricing", bus.Publishes(priced)), bus.NewManifest("Gift-Cards", bus.Subscribes(priced, handle[int]))}
	var out strings.Builder
	require.NoError(t, topology.WriteWith(&out, format, topology.Layout{Public: []string{"api", "*pb"}}, modules))
	return out.String()
}

func TestDiagramsDrawCallsApartFromEvents(t *testing.T) {
	require.Equal(t, `flowchart LR
    m0["Gift-Cards"]
    m1["old#95;tax"]
    m2["pricing"]
    t0(["priced"])
    m2 --> t0
    t0 --> m0
    m0 -.->|calls| m2
    m2 -.->|calls| m1
`, writtenWithCalls(t, "mermaid"))
	require.Contains(t, writtenWithCalls(t, "dot"), `    t0 -> m0
    m0 -> m2 [label="calls", style=dashed]
    m2 -> m1 [label="calls", style=dashed]
}
`)
}

func TestMarkdownListsCalls(t *testing.T) {
	require.Contains(t, strings.ReplaceAll(writtenWithCalls(t, "markdown"), "`", "'"), `
# Calls

- 'Gift-Cards' calls 'pricing' through 'mall/modules/pricing/api', 'mall/modules/pricing/pricingpb'
- 'pricing' calls 'old_tax' through 'mall/modules/old_tax/api'
`)
	require.NotContains(t, written(t, "markdown", awkward()...), "Calls")
}

func TestJSONListsCalls(t *testing.T) {
	var got map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(writtenWithCalls(t, "json")), &got))
	require.JSONEq(t, `["Gift-Cards", "old_tax", "pricing"]`, string(got["modules"]))
	require.JSONEq(t, `[
		{"from": "Gift-Cards", "to": "pricing", "packages": ["mall/modules/pricing/api", "mall/modules/pricing/pricingpb"]},
		{"from": "pricing", "to": "old_tax", "packages": ["mall/modules/old_tax/api"]}
	]`, string(got["calls"]))
}

func TestOnlyPublicPackagesMakeTheGraphNeedSource(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, topology.WriteWith(io.Discard, "dot", topology.Layout{Dir: "modules"}, awkward()))

	var out strings.Builder
	err := topology.WriteWith(&out, "dot", topology.Layout{Public: []string{"*pb"}}, awkward())
	require.ErrorContains(t, err, "run this in a checkout")
	require.Empty(t, out.String())
}
