package graph

import (
	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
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
