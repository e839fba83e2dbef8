package source

import (
	"go/token"
	"maps"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/internal/library/layout"
)

// Unregistered returns the folders that hold none of the manifests, each with a file to point at.
func (s *Source) Unregistered(manifests []*bus.Manifest) map[string]token.Position {
	folders := map[string]token.Position{}
	for _, f := range s.Files {
		// A folder with only events, public packages or tests has no module to register.
		if _, seen := folders[f.Module]; f.Private() && !f.Test && (!seen || filepath.Base(f.name) == "module.go") {
			folders[f.Module] = f.At
		}
	}
	sorted := slices.Sorted(maps.Keys(folders))
	for _, m := range manifests {
		delete(folders, s.folderOf(manifest.Of(m), sorted))
	}
	return folders
}

// Names returns the name of the module in each folder that holds a manifest. Of
// several, it takes the first in the alphabet.
func (s *Source) Names(manifests []*bus.Manifest) map[string]string {
	folders := map[string]bool{}
	for _, f := range s.Files {
		folders[f.Module] = true
	}
	sorted := slices.Sorted(maps.Keys(folders))
	names := map[string]string{}
	for _, m := range manifests {
		module := manifest.Of(m)
		folder := s.folderOf(module, sorted)
		if other, taken := names[folder]; !taken || module.Name < other {
			names[folder] = module.Name
		}
	}
	return names
}

// folderOf finds a module's folder by the best evidence that its manifest has:
// where its handlers are, then its name, then where its payloads are.
func (s *Source) folderOf(m *manifest.Module, folders []string) string {
	var candidates []string
	addHome := func(t reflect.Type) {
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		candidates = append(candidates, s.locate(t.PkgPath()).Module)
	}
	for _, subscription := range m.Subscribes {
		addHome(subscription.Receiver)
	}
	name := layout.PackageName(m.Name)
	for _, folder := range folders {
		if layout.PackageName(folder) == name {
			candidates = append(candidates, folder)
		}
	}
	for _, publication := range m.Publishes {
		addHome(publication.Payload)
	}
	for _, folder := range candidates {
		if slices.Contains(folders, folder) {
			return folder
		}
	}
	return ""
}
