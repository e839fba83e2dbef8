package docs_test

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/topology"
	"github.com/plugbus/plugbus/bus/topology/topologytest"
)

func TestALayoutLetsOneModuleCallAnother(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.CopyFS(".", fstest.MapFS{
		"go.mod":                    {Data: []byte("module example.com/myapp\n")},
		"cmd/main.go":               {Data: []byte("package main\n")},
		"internal/money/money.go":   {Data: []byte("package money\n")},
		"pricing/pricing.go":        {Data: []byte("package pricing\n")},
		"pricing/pricingapi/api.go": {Data: []byte("package pricingapi\nfunc Quote() int { return 1 }\n")},
		"cart/cart.go":              {Data: []byte("package cart\nimport \"example.com/myapp/pricing/pricingapi\"\nvar _ = pricingapi.Quote()\n")},
	}))
	modules := []*bus.Manifest{bus.NewManifest("cart"), bus.NewManifest("pricing")}

	layout := topology.Layout{
		Dir:    ".",                         // the folder that holds the modules
		Public: []string{"pricingapi"},      // packages that other modules may call
		Shared: []string{"cmd", "internal"}, // folders in Dir that are not modules
	}
	topologytest.BoundariesWith(t, layout, modules)

	var graph strings.Builder
	require.NoError(t, topology.WriteWith(&graph, "mermaid", layout, modules))
	require.Contains(t, graph.String(), "m0 -.->|calls| m1")
}
