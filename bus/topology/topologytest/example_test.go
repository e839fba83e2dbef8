package topologytest_test

import (
	"fmt"
	"path/filepath"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/topology/topologytest"
)

func ExampleBoundaries() {
	t := &report{} // a test passes its *testing.T

	// The folder also holds a module named ledger.
	topologytest.Boundaries(t, "testdata/modules", []*bus.Manifest{bus.NewManifest("payments")})

	fmt.Println(filepath.ToSlash(t.errors[0]))
	// Output:
	// testdata/modules/ledger/module.go:2:1: module ledger is not registered; add it to the list of modules or, if it is shared code, move it out of the modules folder
}
