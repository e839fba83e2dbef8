package topologytest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/topology"
	"github.com/plugbus/plugbus/bus/topology/internal/declared"
	"github.com/plugbus/plugbus/bus/topology/internal/source"
)

// shownCrossings is how many forbidden imports of one module BoundariesWith
// lists. One entry missing from a layout can cause hundreds.
const shownCrossings = 5

// Boundaries checks the source under dir, where each folder is a module. It
// fails the test, with file and line, for each
//
//   - import of anything of another module but its events package,
//   - import of the rest of its own module by an events package, and
//   - module folder that is not among the modules.
//
// An events package is a folder directly inside a module's, with a name that
// ends in "events". Test files count, and so do files for other platforms.
//
// For modules that call each other, or that lie beside shared folders, use
// [BoundariesWith].
func Boundaries[M busfx.Module | *bus.Manifest](t testing.TB, dir string, modules []M) {
	t.Helper()
	code, err := source.ReadFolder(dir)
	if err != nil {
		t.Errorf("topologytest: reading the modules in %s: %v", dir, err)
		return
	}
	var problems []string
	for _, f := range code.Files {
		for _, im := range f.Imports {
			if d := (source.Dependency{From: f, Import: im}); forbidden(d) {
				problems = append(problems, describeCrossing(d, "the events package"))
			}
		}
	}
	problems = append(problems, unregistered(code, declared.Manifests(modules), "move it out of the modules folder")...)
	for _, problem := range problems {
		t.Errorf("%s", problem)
	}
	if len(problems) > 0 {
		t.Logf("To let modules call a package, or to share a folder, name it as Public or Shared in a topology.Layout, and check with topologytest.BoundariesWith.")
	}
}

// BoundariesWith is [Boundaries] for a layout with public packages and shared
// folders. Modules may import each other's public packages too, and it also
// fails the test for
//
//   - a cycle of calls, with the file and line of each step, and
//   - shared code through which a module imports what it may not import itself.
//
// It lists five forbidden imports of each module, and counts the rest.
func BoundariesWith[M busfx.Module | *bus.Manifest](t testing.TB, layout topology.Layout, modules []M) {
	t.Helper()
	problems, err := checkLayout(layout, declared.Manifests(modules))
	if err != nil {
		t.Errorf("topologytest: reading the modules folder: %v", err)
	}
	for _, problem := range problems {
		t.Errorf("%s", problem)
	}
}

func checkLayout(layout topology.Layout, manifests []*bus.Manifest) ([]string, error) {
	code, err := source.Read(source.Layout(layout))
	if err != nil {
		return nil, err
	}
	calls, err := code.Calls(manifests)
	if err != nil {
		return nil, err
	}
	// Folders come first: one that is not a module at all explains the imports of it.
	problems := unregistered(code, manifests, "name it in Layout.Shared. A module that is not on the bus yet needs only an empty bus.NewManifest")
	problems = append(problems, crossings(code.Dependencies)...)
	for _, cycle := range source.Cycles(calls) {
		problems = append(problems, describeCycle(cycle))
	}
	return problems, nil
}

func unregistered(code *source.Source, manifests []*bus.Manifest, ifShared string) []string {
	absent := code.Unregistered(manifests)
	var problems []string
	for _, module := range slices.Sorted(maps.Keys(absent)) {
		problems = append(problems, fmt.Sprintf("%s: module %s is not registered; add it to the list of modules or, if it is shared code, %s",
			absent[module], module, ifShared))
	}
	return problems
}

func forbidden(d source.Dependency) bool {
	return d.Import.Private() && (d.Import.Module != d.From.Module || d.From.Events)
}

// crossings describes the forbidden imports, grouped by the module that they reach into.
func crossings(dependencies []source.Dependency) []string {
	byModule := map[string][]source.Dependency{}
	// Shared code that wires the app leads to every module, and one import of it is one mistake.
	reported := map[*source.Import]bool{}
	for _, d := range dependencies {
		if !forbidden(d) || reported[d.Via] {
			continue
		}
		if d.Via != nil {
			reported[d.Via] = true
		}
		byModule[d.Import.Module] = append(byModule[d.Import.Module], d)
	}
	var problems []string
	for _, module := range slices.Sorted(maps.Keys(byModule)) {
		all := byModule[module]
		for _, d := range all[:min(len(all), shownCrossings)] {
			problems = append(problems, describeCrossing(d, "the events package and those named in Layout.Public"))
		}
		if len(all) > shownCrossings {
			problems = append(problems, fmt.Sprintf("and %d more like these, of %d forbidden imports of module %s", len(all)-shownCrossings, len(all), module))
		}
	}
	return problems
}

func describeCrossing(d source.Dependency, allowed string) string {
	at, imported := d.Import.At, d.Import.Path
	if d.Via != nil {
		at = d.Via.At
		imported = fmt.Sprintf("the shared %s, and through it %s (at %s)", d.Via.Path, d.Import.Path, d.Import.At)
	}
	if d.Import.Module == d.From.Module {
		return fmt.Sprintf("%s: the events package of module %s imports %s, which every subscriber would then depend on; move what it needs into the events package",
			at, d.From.Module, imported)
	}
	return fmt.Sprintf("%s: module %s imports %s; of module %s it may import only %s", at, d.From.Module, imported, d.Import.Module, allowed)
}

func describeCycle(cycle []source.Call) string {
	names := []string{cycle[0].From.Module}
	var steps strings.Builder
	for _, call := range cycle {
		names = append(names, call.Import.Module)
		fmt.Fprintf(&steps, "  %s: %s uses %s", call.At, call.From.Module, call.Uses)
		if call.Via != nil {
			fmt.Fprintf(&steps, ", through the shared code that it imports at %s", call.Via.At)
		}
		steps.WriteString("\n")
	}
	return fmt.Sprintf("modules call each other in a cycle, %s:\n%sReplace one module's calls with events, or move what both need into a shared folder.",
		strings.Join(names, " -> "), steps.String())
}
