// Package declared reads what busfx modules or manifests declare.
package declared

import (
	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/internal/graph"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// Manifests returns what the modules declare, and leaves out zero ones.
func Manifests[M busfx.Module | *bus.Manifest](modules []M) []*bus.Manifest {
	var all []*bus.Manifest
	for _, module := range modules {
		manifest, _ := any(module).(*bus.Manifest)
		if m, ok := any(module).(busfx.Module); ok {
			manifest = m.Manifest()
		}
		if manifest != nil {
			all = append(all, manifest)
		}
	}
	return all
}

// Graph returns the manifests' graph.
func Graph(manifests []*bus.Manifest) graph.Graph {
	var modules []manifest.Module
	for _, m := range manifests {
		modules = append(modules, *manifest.Of(m))
	}
	return graph.New(modules)
}
