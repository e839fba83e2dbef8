package busfx

import (
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.uber.org/fx"
)

// outOfReach is the remedy for what the graph does not explain.
const outOfReach = "check that neither it nor anything that it needs is fx.Private to another fx.Module, and that the members of its value groups can be built"

// whyAbsent explains an optional dependency that came as its zero value. fx gives
// that both for a type that nothing provides and for one whose constructor lacks
// something, and only its graph tells the two apart. Use the result only to word
// an error: the graph's format is no promise, and its type names are not unique.
//
// It returns the type that nothing provides, which may be t itself, or "" if
// the graph, which shows no scopes, has a constructor for all.
func whyAbsent(graph fx.DotGraph, t reflect.Type) (missing string) {
	makers, needs := map[string][]string{}, map[string][]string{} // by type, and by constructor
	const quoted = `("(?:[^"\\]|\\.)*")`
	line := regexp.MustCompile(`(?m)^\tsubgraph cluster_(\d+) |^\t\t` + quoted + ` \[|^\tconstructor_\d+ -> ` + quoted + ` \[ltail=\w+\]`)
	var constructor string
	for _, match := range line.FindAllStringSubmatch(string(graph), -1) {
		name, _ := strconv.Unquote(match[2] + match[3])
		switch {
		case match[1] != "":
			constructor = match[1]
		case match[2] != "":
			makers[name] = append(makers[name], constructor)
		case name != "" && !isGroup(name):
			needs[constructor] = append(needs[constructor], name)
		}
	}

	for reached := []string{t.String()}; len(reached) > 0; reached = reached[1:] {
		name := reached[0]
		constructors, provided := makers[name]
		if !provided {
			return name
		}
		makers[name] = nil // visited
		for _, c := range constructors {
			reached = append(reached, needs[c]...)
		}
	}
	return ""
}

// isGroup reports whether a node of the graph is a value group, which may be empty.
func isGroup(node string) bool { return strings.HasPrefix(node, "[type=") }
