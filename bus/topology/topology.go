package topology

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/topology/internal/graph"
)

// Write writes the modules' graph as a "mermaid" or "dot" diagram, as "json", or
// as a "markdown" catalogue of topics. It takes a list of busfx modules or, in an
// app without fx, of manifests. Their order does not matter, and one graph always
// gives the same bytes. Wiring mistakes are drawn as they are; starting a bus
// reports them.
func Write[M busfx.Module | *bus.Manifest](w io.Writer, format string, modules []M) error {
	g := graph.New(graph.Manifests(modules))
	var out bytes.Buffer
	switch strings.ToLower(strings.TrimSpace(format)) {
	case "mermaid":
		draw(g).writeMermaid(&out)
	case "dot":
		draw(g).writeDOT(&out)
	case "json":
		return list(g).writeJSON(w)
	case "markdown":
		list(g).writeMarkdown(&out)
	default:
		return fmt.Errorf("topology: unknown format %q; use mermaid, dot, json or markdown", format)
	}
	_, err := out.WriteTo(w)
	return err
}
