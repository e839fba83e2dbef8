package scaffold_test

import (
	"encoding/json"
	"go/format"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// oddEvents has topics as people write them, in a package whose name is common.
const oddEvents = `package events

import (
	"time"

	b "github.com/plugbus/plugbus/bus"
)

const prefix = "legacy."

type Bill struct{ ID string }
type secret struct{}

var (
	Billed = b.NewTopic[*Bill](prefix + "billed").FormerlyNamed("invoiced").KeyedBy(func(e *Bill) string { return e.ID })
	Ticks  = b.NewTopic[map[string][]time.Time]("a.b")
	Count  = b.NewTopic[int]("a-b")
	Total  = b.NewTopic[int]("total")
	Secret = b.NewTopic[secret]("secret")
)
`

func TestGeneratedAppPassesItsTestsAndRuns(t *testing.T) {
	t.Parallel()
	dir := newApp(t)
	write(t, dir, "modules/legacy/events/events.go", oddEvents)
	write(t, dir, "modules/other/events/events.go", `package events

import "github.com/plugbus/plugbus/bus"

var Billed = bus.NewTopic[string]("billed")
`)
	write(t, dir, "app/server.go", "package app\n\nfunc server() {}\n")

	out := mustAdd(t, dir, " Gift-Cards", "UserSignedUp, card-issued,user-signed-up, invoiced,billed,a.b,a-b", "card-issued,go,3d,card-issued-topic,bus,t")
	require.Contains(t, out, `no module publishes "legacy.billed"`)
	require.Equal(t, 4, strings.Count(read(t, dir, "modules/giftcards/module.go"), ".Optional()"))
	mustAdd(t, filepath.Join(dir, "modules", "welcome"), "busfx", "card-issued", "user-signed-up")
	mustAdd(t, dir, "server", "", "")
	for name, content := range snapshot(t, dir) {
		if filepath.Ext(name) == ".go" {
			formatted, err := format.Source([]byte(content))
			require.NoError(t, err)
			require.Equal(t, string(formatted), content, name)
		}
	}

	out = runGo(t, dir, "test", "-v", "./...")
	for _, test := range []string{"TestBoundaries", "TestContracts", "TestHandlesLegacyBilled", "TestPublishesGo", "TestStarts"} {
		require.Contains(t, out, "--- PASS: "+test)
	}
	require.NotContains(t, out, `topic "user-signed-up"`, "the starter's contract is out of date")

	binary := build(t, dir)
	seen := runUntil(t, binary, dir, func(log string) bool { return strings.Count(log, "got an event") == 2 })
	require.Contains(t, seen, "welcome got an event topic=user-signed-up key=ada")
	require.Contains(t, seen, "gift-cards got an event topic=user-signed-up key=ada")
}

func TestNewModuleJoinsTheShopWithOneLineAndItsImport(t *testing.T) {
	t.Parallel()
	for _, handler := range []string{"event", "tx", "batch"} {
		t.Run(handler, func(t *testing.T) { testJoinsTheShop(t, handler) })
	}
}

func testJoinsTheShop(t *testing.T, handler string) {
	dir, root := t.TempDir(), checkout(t)
	for _, folder := range []string{"app", "bus", "internal", "modules"} {
		require.NoError(t, os.CopyFS(filepath.Join(dir, folder), os.DirFS(filepath.Join(root, folder))))
	}
	for _, name := range []string{"go.mod", "go.sum"} {
		write(t, dir, name, read(t, root, name))
	}
	before := snapshot(t, dir)

	_, err := addWith(dir, "newcomer", "order-shipped", "newcomer-rewarded", handler)
	require.NoError(t, err)

	after := snapshot(t, dir)
	changed := map[string]string{"app/modules.go": filepath.Join(dir, "app/modules.go")}
	for name := range after {
		if strings.HasPrefix(name, "modules/newcomer") {
			if filepath.Ext(name) == ".go" {
				changed[name] = filepath.Join(dir, name)
			}
			delete(after, name)
		}
	}
	added := strings.NewReplacer("\tnewcomer.Module,\n", "", "\t\""+library+"/modules/newcomer\"\n", "")
	after["app/modules.go"] = added.Replace(after["app/modules.go"])
	for name := range after {
		require.Equal(t, before[name], after[name], name)
	}
	require.Len(t, after, len(before))

	// Laid over the checkout, the changes build without compiling the library again.
	content, err := json.Marshal(map[string]map[string]string{"Replace": changed})
	require.NoError(t, err)
	write(t, dir, "overlay.json", string(content))
	overlay, tests := "-overlay="+filepath.Join(dir, "overlay.json"), filepath.Join(dir, "tests.exe")
	runGo(t, root, "test", overlay, "-c", "-vet=off", "-ldflags=-w", "-o", tests, "./modules/newcomer")
	out, err := exec.Command(tests, "-test.v").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: TestHandlesOrderShipped")
	require.Equal(t, 2, strings.Count(runGo(t, root, "run", overlay, "./cmd/shop", "demo", "--orders", "2"), "newcomer got an event"))
}

func TestFailedNewWritesNothing(t *testing.T) {
	t.Parallel()
	dir := newApp(t)
	write(t, dir, "modules/legacy/events/events.go", oddEvents)
	write(t, dir, "modules/legacy/module.go", "package legacy\n\nvar Manifest = bus.NewManifest(\"billing\", bus.FormerlyNamed(\"dues\"))\n")
	write(t, dir, "app/modules.go.new", "in the way of the last step")
	before := snapshot(t, dir)
	for _, c := range []struct {
		name, subscribes, publishes string
		want                        []string
	}{
		{name: "Wel-come", want: []string{"modules/welcome already exists"}},
		{name: "billing", want: []string{"modules/legacy"}},
		{name: "dues", want: []string{"modules/legacy"}},
		{name: "", want: []string{"not a valid module name"}},
		{name: "gift cards", want: []string{"gift-cards"}},
		{name: "../up", want: []string{"not a valid module name"}},
		{name: "3d", want: []string{"begin with a letter"}},
		{name: strings.Repeat("a", 65), want: []string{"64"}},
		{name: "Select", want: []string{"reserves"}},
		{name: "main", want: []string{"reserves"}},
		{name: "bustest", want: []string{"reserves"}},
		{name: "internal", want: []string{"reserves"}},
		{name: "fine", want: []string{"modules.go.new"}},
		{"fine", "user-singed-up,unheard-of,AB,secret", "a b!c,total,a-b", []string{
			`did you mean "user-signed-up"?`, "the topics are a-b, a.b, legacy.billed", `"AB" could be`, "export it",
			"not a valid topic name", "one payload type",
		}},
	} {
		out, err := add(t, dir, c.name, c.subscribes, c.publishes)
		for _, want := range c.want {
			require.ErrorContains(t, err, want)
		}
		require.Empty(t, out)
		require.Equal(t, before, snapshot(t, dir))
	}
}

func TestNewSaysWhatTheAppLacks(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ file, content, want string }{
		{"go.mod", "module example.com/mine\n", "go mod tidy"},
		{"app/modules.go", "package app\n\nvar Modules = list()\n", "var Modules = []busfx.Module{...}"},
		{"app/modules.go", "package app\n\nvar Modules = [\n", "app/modules.go:3"},
		{"app/modules.go", "package app\n\nimport \"example.com/mine/modules/fine\"\n\nvar Modules = []busfx.Module{fine.Module}\n", "still imports"},
	} {
		dir := newApp(t)
		write(t, dir, c.file, c.content)
		_, err := add(t, dir, "fine", "user-signed-up", "")
		require.ErrorContains(t, err, c.want)
	}
	dir := t.TempDir()
	write(t, dir, "go.mod", "module mine\n")
	_, err := add(t, dir, "fine", "", "")
	require.ErrorContains(t, err, "plugbus init")
}

func TestListKeepsItsForm(t *testing.T) {
	const head = "package app\n\nimport (\n\t\"example.com/mine/modules/a\"\n"
	const list = ")\n\nvar Modules = []busfx.Module"
	const imported = "\t\"example.com/mine/modules/b\"\n"
	windows := func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") }
	for was, want := range map[string]string{
		"{}\n":                         "{\n\tb.Module,\n}\n",
		"{a.Module}\n":                 "{a.Module, b.Module}\n",
		"{\n\ta.Module, // first\n}\n": "{\n\ta.Module, // first\n\tb.Module,\n}\n",
	} {
		for _, save := range []func(string) string{strings.Clone, windows} {
			dir := t.TempDir()
			write(t, dir, "go.mod", "module example.com/mine\n")
			write(t, dir, "app/modules.go", save(head+list+was))
			mustAdd(t, dir, "b", "", "")
			require.Equal(t, save(head+imported+list+want), read(t, dir, "app/modules.go"))
		}
	}
}
