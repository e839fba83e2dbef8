package topologytest_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/topology/topologytest"
	"github.com/plugbus/plugbus/bus/topology/topologytest/testdata/modules/ledger"
	"github.com/plugbus/plugbus/bus/topology/topologytest/testdata/modules/payments/paymentsevents"
)

// importing returns a Go file with each import on its own line, from line 3.
func importing(paths ...string) *fstest.MapFile {
	text := "\uFEFFpackage p\r\n\r\n"
	for _, path := range paths {
		text += `import _ "example.com/mine/internal/` + path + "\"\r\n"
	}
	return &fstest.MapFile{Data: []byte(text)}
}

func TestBoundariesGiveFileAndLine(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "internal", "modules")
	require.NoError(t, os.WriteFile(filepath.Join(root, "go.mod"), []byte("module example.com/mine\n"), 0o666))
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{
		// These are allowed.
		"a/aevents/doc.go":         importing("modules/ship/shipevents", "modules/a/aevents/v2"),
		"a/module.go":              importing("modules/a/store", "modules/ship/shipevents/v2", "modules/feed/events", "modulesque/x", "web"),
		"a/testdata/x.go":          importing("modules/ship"),
		"feed/events/events.go":    importing(),
		"giftcards/module.go":      importing(),
		"list.go":                  importing("modules/a", "modules/ship"),
		"_old/module.go":           importing("modules/ship"),
		"ship/shipevents/event.go": importing(),

		"a/aevents/events.go":    importing("web", "modules/a/store"),
		"a/store/deep/x.go":      importing("modules/ship/store/events"),
		"a/x_test.go":            importing("modules/ship"),
		"ship/only/x_windows.go": importing("modules/shipping"),
		"shipping/a.go":          importing(),
		"shipping/module.go":     importing(),
	}))
	var modules []busfx.Module
	for _, name := range []string{"a", "ship", "Gift-Cards"} {
		modules = append(modules, busfx.NewModule(bus.NewManifest(name)))
	}

	r := &report{}
	topologytest.Boundaries(r, dir, modules)

	want := []string{
		"a/aevents/events.go:4:8: the events package of module a imports example.com/mine/internal/modules/a/store,",
		"a/store/deep/x.go:3:8: module a imports example.com/mine/internal/modules/ship/store/events;",
		"a/x_test.go:3:8: module a imports example.com/mine/internal/modules/ship;",
		"ship/only/x_windows.go:3:8: module ship imports example.com/mine/internal/modules/shipping;",
		"shipping/module.go:1:4: module shipping is not registered;",
	}
	require.Len(t, r.errors, len(want), strings.Join(r.errors, "\n"))
	for i, problem := range r.errors {
		require.Contains(t, filepath.ToSlash(problem), want[i])
	}
}

func TestModuleNeedNotBeNamedAfterItsFolder(t *testing.T) {
	paid := bus.NewTopic[paymentsevents.Paid]("paid")
	billing := bus.NewManifest("billing", bus.Publishes(paid))
	books := bus.NewManifest("books", bus.Publishes(paid),
		bus.Subscribes(paid, func(*ledger.Service, context.Context, bus.Event[paymentsevents.Paid]) error { return nil }))
	topologytest.Boundaries(t, "testdata/modules", []*bus.Manifest{billing, books})

	r := &report{}
	topologytest.Boundaries(r, "testdata/modules", []*bus.Manifest{books})
	r.requireOneError(t, "module payments is not registered")
}

func TestBoundariesNeverPassUnchecked(t *testing.T) {
	outside := t.TempDir()
	require.NoError(t, os.CopyFS(outside, fstest.MapFS{"a/module.go": importing()}))
	for dir, want := range map[string]string{
		"modules": "relative to the test's own", t.TempDir(): "no Go files", ".": "no Go files", outside: "topologytest: reading",
	} {
		r := &report{}
		topologytest.Boundaries(r, dir, []*bus.Manifest{bus.NewManifest("a")})
		r.requireOneError(t, want)
	}
}
