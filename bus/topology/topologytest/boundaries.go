package topologytest

import (
	"fmt"
	"go/token"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/bus/topology/internal/graph"
	"github.com/plugbus/plugbus/internal/library/layout"
)

// Boundaries checks the source under dir, where each folder is a module. It
// fails the test, with file and line, for each
//
//   - import of anything of another module but its events package,
//   - import of the rest of its own module by an events package, and
//   - module folder that is not among the modules.
//
// An events package is a folder directly inside a module's, with a name that
// ends in "events". Test files count, and so do files for other platforms.
func Boundaries[M busfx.Module | *bus.Manifest](t testing.TB, dir string, modules []M) {
	t.Helper()
	source, err := readSource(dir)
	if err != nil {
		t.Errorf("topologytest: reading the modules in %s: %v", dir, err)
		return
	}
	for _, problem := range slices.Concat(source.crossings(), source.unregistered(graph.Manifests(modules))) {
		t.Errorf("%s", problem)
	}
}

func (s source) crossings() []string {
	var problems []string
	for _, f := range s.files {
		for _, imported := range f.imports {
			switch module, events := s.locate(imported.path); {
			case module == "" || events:
			case module != f.module:
				problems = append(problems, fmt.Sprintf("%s: module %s imports %s; of module %s it may import only the events package",
					imported.at, f.module, imported.path, module))
			case f.events:
				problems = append(problems, fmt.Sprintf("%s: the events package of module %s imports %s, which every subscriber would then depend on; move what it needs into the events package",
					imported.at, f.module, imported.path))
			}
		}
	}
	return problems
}

func (s source) unregistered(manifests []*bus.Manifest) []string {
	folders := map[string]token.Position{}
	for _, f := range s.files {
		// A folder with only events or tests has no module to register.
		name := filepath.Base(f.at.Filename)
		if _, seen := folders[f.module]; !f.events && !strings.HasSuffix(name, "_test.go") && (!seen || name == "module.go") {
			folders[f.module] = f.at
		}
	}
	absent := maps.Clone(folders)
	for _, m := range manifests {
		delete(absent, s.folderOf(manifest.Of(m), folders))
	}
	var problems []string
	for _, module := range slices.Sorted(maps.Keys(absent)) {
		problems = append(problems, fmt.Sprintf("%s: module %s is not registered; add it to the list of modules or, if it is shared code, move it out of the modules folder",
			absent[module], module))
	}
	return problems
}

// folderOf finds a module's folder by the best evidence that its manifest has:
// where its handlers are, then its name, then where its payloads are.
func (s source) folderOf(m *manifest.Module, folders map[string]token.Position) string {
	var candidates []string
	addHome := func(t reflect.Type) {
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		module, _ := s.locate(t.PkgPath())
		candidates = append(candidates, module)
	}
	for _, subscription := range m.Subscribes {
		addHome(subscription.Receiver)
	}
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		if layout.PackageName(folder) == layout.PackageName(m.Name) {
			candidates = append(candidates, folder)
		}
	}
	for _, publication := range m.Publishes {
		addHome(publication.Payload)
	}
	for _, folder := range candidates {
		if _, ok := folders[folder]; ok {
			return folder
		}
	}
	return ""
}
