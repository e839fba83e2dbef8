package topology

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/graph"
	"github.com/plugbus/plugbus/bus/topology/internal/source"
)

// readCalls names a module that has no manifest after its folder.
func readCalls(layout Layout, manifests []*bus.Manifest) ([]graph.Call, error) {
	// With nothing to call there is no need for source, which a deployed program lacks.
	if len(layout.Public) == 0 {
		return nil, nil
	}
	code, err := source.Read(source.Layout(layout))
	if err != nil {
		return nil, err
	}
	found, err := code.Calls(manifests)
	if err != nil {
		return nil, err
	}
	names := code.Names(manifests)
	var calls []graph.Call
	for _, call := range found {
		from, to := call.From.Module, call.Import.Module
		calls = append(calls, graph.Call{From: cmp.Or(names[from], from), To: cmp.Or(names[to], to), Packages: []string{call.Import.Path}})
	}
	return calls, nil
}

func writeMarkdownCalls(out *bytes.Buffer, calls []graph.Call) {
	if len(calls) > 0 {
		out.WriteString("\n# Calls\n\n")
	}
	for _, call := range calls {
		fmt.Fprintf(out, "- %s calls %s through %s\n", code(call.From), code(call.To), code(call.Packages...))
	}
}
