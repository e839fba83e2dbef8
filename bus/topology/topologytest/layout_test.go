package topologytest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/topology"
	"github.com/plugbus/plugbus/bus/topology/topologytest"
	"github.com/plugbus/plugbus/bus/topology/topologytest/testdata/calls/stores/storespb"
)

// enterApp writes a Go module, and works in its folder app, as an app's test does.
func enterApp(t *testing.T, files fstest.MapFS) {
	root := t.TempDir()
	require.NoError(t, os.CopyFS(root, files))
	if files["go.mod"] == nil {
		require.NoError(t, os.WriteFile(filepath.Join(root, "go.mod"), []byte("module mall\n"), 0o666))
	}
	require.NoError(t, os.MkdirAll(filepath.Join(root, "app"), 0o777))
	t.Chdir(filepath.Join(root, "app"))
}

// uses returns a Go file with each import on its own line, from line 2.
func uses(paths ...string) *fstest.MapFile {
	code := "package p\n"
	for _, path := range paths {
		code += fmt.Sprintf("import _ %q\n", "mall/"+path)
	}
	return fileOf(code)
}

func fileOf(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }

func named(names ...string) (manifests []*bus.Manifest) {
	for _, name := range names {
		manifests = append(manifests, bus.NewManifest(name))
	}
	return manifests
}

// requireFailures takes a part of each failure, in order.
func requireFailures(t *testing.T, layout topology.Layout, modules []*bus.Manifest, want ...string) {
	t.Helper()
	r := &report{}
	topologytest.BoundariesWith(r, layout, modules)
	require.Len(t, r.errors, len(want), strings.Join(r.errors, "\n"))
	for i, problem := range r.errors {
		require.Contains(t, filepath.ToSlash(problem), want[i])
	}
}

func TestModulesAtTheRootMayUsePublicPackagesAndSharedFolders(t *testing.T) {
	enterApp(t, fstest.MapFS{
		"main.go":                        uses("baskets", "stores"),
		"cmd/mall/main.go":               uses("baskets", "stores"),
		"cmd/mall/template.go":           fileOf("{{ not Go }}"),
		"docker/Dockerfile":              fileOf(""),
		"internal/ddd/ddd.go":            uses("stores/storesevents"),
		"baskets/module.go":              uses("internal/ddd", "stores/storespb", "stores/gen/adminpb/models", "pricing/api"),
		"baskets/cmd/service/main.go":    uses("baskets", "internal/ddd"),
		"pricing/api/api.go":             uses(),
		"stores/module.go":               uses("stores/storespb"),
		"stores/storespb/client.go":      uses("stores/internal/db"),
		"stores/storesevents/events.go":  uses("stores/storespb"),
		"stores/gen/adminpb/models/m.go": uses(),
		"stores/internal/db/db.go":       uses(),

		"baskets/wrong.go": uses("stores", "stores/api", "stores/internal/secretpb"),
	})
	for _, layout := range []topology.Layout{
		{Dir: ".", Public: []string{"*pb", "pricing/api"}, Shared: []string{"cmd", "internal", "docker"}},
		{Dir: "./", Public: []string{" *pb/ ", `.\pricing\api`}, Shared: []string{"./cmd/...", `internal\`}},
		{Dir: `.\`, Public: []string{"storespb", "*/gen", "mall/pricing/api"}, Shared: []string{"c*", "internal/ddd"}},
	} {
		requireFailures(t, layout, named("baskets", "stores"),
			"baskets/wrong.go:2:8: module baskets imports mall/stores; of module stores it may import only the events package and those named in Layout.Public",
			"baskets/wrong.go:3:8", "baskets/wrong.go:4:8")
	}
}

func TestLayoutTakesPathsFromTheRootToo(t *testing.T) {
	enterApp(t, fstest.MapFS{
		"modules/a/module.go":  uses("modules/b/api", "modules/kit"),
		"modules/b/api/api.go": uses(),
		"modules/kit/kit.go":   uses(),
	})
	requireFailures(t, topology.Layout{Public: []string{"modules/b/api"}, Shared: []string{"modules/kit", "app"}}, named("a"))
}

func TestMistakeInALayoutIsNamed(t *testing.T) {
	enterApp(t, fstest.MapFS{"modules/a/module.go": uses(), "modules/a/internal/apb/a.go": uses(), "modules/notes": fileOf("")})
	for want, layout := range map[string]topology.Layout{
		`Layout.Dir is "mods"`:                             {Dir: "mods"},
		`Layout.Public has "*pb", which matches no`:        {Public: []string{"*pb"}},
		`Layout.Public has "a", which matches no`:          {Public: []string{"a"}},
		`Layout.Public has "[pb": syntax error`:            {Public: []string{"[pb"}},
		`Layout.Public has "", which is not below`:         {Public: []string{""}},
		`Layout.Shared has "kit", which matches no`:        {Shared: []string{"kit"}},
		`Layout.Shared has "notes", which matches no`:      {Shared: []string{"notes"}},
		`Layout.Shared has "a[": syntax error`:             {Shared: []string{"a["}},
		`Layout.Shared has "../modules", which is not bel`: {Shared: []string{"../modules"}},
		"no Go files": {Shared: []string{"*"}},
	} {
		requireFailures(t, layout, named("a"), want)
	}
}

func TestCycleOfCallsNamesEachStep(t *testing.T) {
	enterApp(t, fstest.MapFS{
		"modules/a/aapi/api.go":     fileOf("package aapi\nfunc Ask() {}"),
		"modules/b/bapi/api.go":     fileOf("package b\nvar Default any"),
		"modules/c/capi/api.go":     uses(),
		"modules/a/service.go":      fileOf("package a\nimport \"mall/modules/b/bapi\"\nvar _ = b.Default"),
		"modules/b/service.go":      uses("modules/b/bapi", "modules/c/capi"),
		"modules/c/service.go":      uses("internal/auth"),
		"internal/auth/auth.go":     fileOf("package auth\nimport users \"mall/modules/a/aapi\"\nvar _ = users.Ask"),
		"modules/bystander/main.go": uses("modules/a/aapi", "modules/b/bapi"),
	})
	requireFailures(t, topology.Layout{Public: []string{"*api"}}, named("a", "b", "c", "bystander"), `cycle, a -> b -> c -> a:
  modules/a/service.go:3:9: a uses b.Default
  modules/b/service.go:3:8: b uses mall/modules/c/capi
  internal/auth/auth.go:3:9: c uses users.Ask, through the shared code that it imports at modules/c/service.go:2:8
Replace`)
}

func TestTestsMakeNoCycle(t *testing.T) {
	enterApp(t, fstest.MapFS{
		"modules/a/aapi/api.go":     uses("modules/b/bapi"),
		"modules/b/bapi/api.go":     uses(),
		"modules/b/service_test.go": uses("modules/a/aapi"),
	})
	requireFailures(t, topology.Layout{Public: []string{"*api"}}, named())
}

func TestEventsInAPublicPackageMakeNoCycle(t *testing.T) {
	root := strings.TrimSuffix(reflect.TypeFor[storespb.Opened]().PkgPath(), "/stores/storespb")
	stores := bus.NewManifest("stores", bus.Publishes(bus.NewTopic[*storespb.Opened]("opened")))
	for name, isCall := range map[string]bool{
		"Opened": false, "Day": false, "Span": false, "Opened_Late": false, "Monday": false, "OpenedTopic": false,
		"NewClient": true, "Client": true, "Default": true,
	} {
		t.Run(name, func(t *testing.T) {
			enterAppThatUses(t, root, name, fstest.MapFS{
				"stores/storespb/a_gen.go": fileOf("//go:build ignore\npackage main"),
				"stores/storespb/stores.go": fileOf(`package storespb
					const Monday Day = 1
					var Default, OpenedTopic = NewClient(), bus.NewTopic[*Opened]("opened").KeyedBy(key)`),
			})
			var want []string
			if isCall {
				want = append(want, "depot uses storespb."+name)
			}
			requireFailures(t, topology.Layout{Dir: ".", Public: []string{"*pb"}}, []*bus.Manifest{stores}, want...)
		})
	}
}

// enterAppThatUses writes a cycle from stores to depot and back, if depot's use of the name is a call.
func enterAppThatUses(t *testing.T, root, name string, files fstest.MapFS) {
	files["go.mod"] = fileOf("module " + root)
	files["stores/module.go"] = fileOf("package stores\nimport _ \"" + root + "/depot/depotpb\"")
	files["depot/depotpb/depot.go"] = fileOf("package depotpb\nimport \"" + root + "/stores/storespb\"\nvar _ = storespb." + name)
	enterApp(t, files)
}

func TestATopicMakesNoCycleHoweverItIsDeclared(t *testing.T) {
	for name, isCall := range map[string]bool{
		"Upgraded": false, "Explicit": false, "Encoded": false, "Keyed": false, "FromKit": false, "FromAlias": false, "Typed": false, "Lazy": false,
		"Ask": true, "Loop": true, "Queue": true, "Dial": true,
	} {
		t.Run(name, func(t *testing.T) {
			enterAppThatUses(t, "mall", name, fstest.MapFS{
				"internal/kit/kit.go": fileOf(`package kit
					func New[M any](name string) bus.Topic[M]
					func Method[M any](name string) func(M) error`),
				"stores/storespb/helper.go": fileOf(`package storespb
					func protoTopic[M any](name string) (topic bus.Topic[M])
					func (Client) Ask() bus.Topic[int]`),
				"stores/storespb/stores.go": fileOf(`package storespb
					import ("mall/internal/kit"; topics "mall/internal/kit")
					var (
						Upgraded = bus.UpgradedFrom(bus.NewTopic[int]("v2"), Encoded, convert).KeyedBy(key)
						Explicit = bus.UpgradedFrom[int, *Opened](bus.NewTopic[int]("v2"), Encoded, convert)
						Keyed = Encoded.KeyedBy(key)
						Encoded = protoTopic[*Opened]("opened")
						FromKit = kit.New[*Opened]("opened").KeyedBy(key)
						FromAlias = topics.New[*Opened]("opened")
						Typed bus.Topic[*Opened] = elsewhere.Make[*Opened]("opened")

						Ask = kit.Method[*Opened]("opened")
						Loop = Loop.Next()
						Queue = client.Topic("opened")
					)
					func Lazy() bus.Topic[int]
					func Dial()`),
			})
			var want []string
			if isCall {
				want = append(want, "depot uses storespb."+name)
			}
			requireFailures(t, topology.Layout{Dir: ".", Public: []string{"*pb"}, Shared: []string{"internal"}}, named("stores"), want...)
		})
	}
}

func TestThePayloadOfAnOlderVersionMakesNoCycle(t *testing.T) {
	root := strings.TrimSuffix(reflect.TypeFor[storespb.Opened]().PkgPath(), "/stores/storespb")
	enterAppThatUses(t, root, "Opened", fstest.MapFS{"stores/storespb/stores.go": fileOf("package storespb")})
	upgraded := bus.UpgradedFrom(bus.NewTopic[int]("v2"), bus.NewTopic[storespb.Opened]("v1"), func(storespb.Opened) (int, error) { return 0, nil })
	requireFailures(t, topology.Layout{Dir: ".", Public: []string{"*pb"}}, []*bus.Manifest{bus.NewManifest("stores", bus.Publishes(upgraded))})
}

func TestAMessageInAOneofMakesNoCycle(t *testing.T) {
	const root = "go.opentelemetry.io/proto/otlp"
	// A span reaches an ArrayValue only through a oneof.
	for name, want := range map[string][]string{"ArrayValue": nil, "InstrumentationScope": {"trace uses v1.InstrumentationScope"}} {
		enterApp(t, fstest.MapFS{
			"go.mod":              fileOf("module " + root),
			"common/v1/common.go": fileOf("package v1\nimport _ \"" + root + "/trace/v1\""),
			"trace/v1/trace.go":   fileOf("package v1\nimport \"" + root + "/common/v1\"\nvar _ v1." + name),
		})
		requireFailures(t, topology.Layout{Dir: ".", Public: []string{"v1"}}, protoShop(&otlp.Span{}, protojson.MarshalOptions{}), want...)
	}
}

func TestSharedCodeIsNoBackDoor(t *testing.T) {
	enterApp(t, fstest.MapFS{
		"app/modules.go":              uses("modules/a", "modules/b", "modules/c"),
		"internal/kit/kit.go":         uses("internal/deep"),
		"internal/kit/kit_test.go":    uses("modules/c"),
		"internal/deep/deep.go":       uses("internal/kit", "modules/b/store"),
		"modules/a/module.go":         uses("internal/kit"),
		"modules/b/bevents/events.go": uses("internal/deep"),
		"modules/b/module.go":         uses("internal/kit"),
		"modules/c/module_test.go":    uses("app"),
	})
	requireFailures(t, topology.Layout{}, named("a", "b"),
		"modules/c/module_test.go:2:8: module c imports the shared mall/app, and through it mall/modules/a (at app/modules.go:2:8)",
		"modules/a/module.go:2:8: module a imports the shared mall/internal/kit, and through it mall/modules/b/store (at internal/deep/deep.go:3:8)",
		"modules/b/bevents/events.go:2:8: the events package of module b imports the shared mall/internal/deep")

	// Boundaries checks only direct imports.
	topologytest.Boundaries(t, "../modules", named("a", "b"))
}

func TestForgottenSharedFolderGivesAFewFailuresThatNameTheRemedy(t *testing.T) {
	files := fstest.MapFS{"internal/kit.go": uses()}
	for i := range 40 {
		files[fmt.Sprintf("a/file%02d.go", i)] = uses("internal")
	}
	enterApp(t, files)
	requireFailures(t, topology.Layout{Dir: "."}, named("a"),
		"module internal is not registered; add it to the list of modules or, if it is shared code, name it in Layout.Shared",
		"file00", "file01", "file02", "file03", "file04", "35 more like these, of 40 forbidden imports of module internal")

	r := &report{}
	topologytest.Boundaries(r, "..", named("a"))
	require.Len(t, r.errors, 41)
	require.Contains(t, strings.Join(r.logs, "\n"), "BoundariesWith")
}

func TestManyPathsBetweenModulesAreNotEachWalked(t *testing.T) {
	// Each module calls the next two, which makes over 2^200 paths, and only the last two form a cycle.
	files := fstest.MapFS{}
	api := func(i int) string { return fmt.Sprintf("modules/m%03d/api", i) }
	for i := range 298 {
		files[api(i)+"/api.go"] = uses(api(i+1), api(i+2))
	}
	files[api(298)+"/api.go"] = uses(api(299))
	files[api(299)+"/api.go"] = uses(api(298))
	enterApp(t, files)
	requireFailures(t, topology.Layout{Public: []string{"api"}}, named(), "cycle, m298 -> m299 -> m298:")
}
