package topology

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/topology/internal/declared"
)

// Write writes the modules' graph as a "mermaid" or "dot" diagram, as "json", or
// as a "markdown" catalogue of topics. It takes a list of busfx modules or, in an
// app without fx, of manifests. Their order does not matter, and one graph always
// gives the same bytes. Wiring mistakes are drawn as they are; starting a bus
// reports them.
func Write[M busfx.Module | *bus.Manifest](w io.Writer, format string, modules []M) error {
	return WriteWith(w, format, Layout{}, modules)
}

// WriteWith is [Write] with the calls between modules beside their events. If
// the layout has public packages, it finds the calls in the source of the Go
// module around the working directory, and fails where there is none. A cycle is
// drawn as it is; topologytest.BoundariesWith reports it.
func WriteWith[M busfx.Module | *bus.Manifest](w io.Writer, format string, layout Layout, modules []M) error {
	manifests := declared.Manifests(modules)
	calls, err := readCalls(layout, manifests)
	if err != nil {
		return fmt.Errorf("topology: finding the calls in the modules folder: %w", err)
	}
	g := declared.Graph(manifests).WithCalls(calls)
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
		writeMarkdownCalls(&out, g.Calls)
	default:
		return fmt.Errorf("topology: unknown format %q; use mermaid, dot, json or markdown", format)
	}
	_, err = out.WriteTo(w)
	return err
}
