package source

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/internal/library/layout"
)

// Place says whose a package is, and who may import it.
type Place struct {
	Module string // the module's folder, or "" for shared code
	Events bool
	Public bool // never together with Events
}

// Private reports whether only its own module may import the package.
func (p Place) Private() bool { return p.Module != "" && !p.Events && !p.Public }

// pattern is an entry of Layout.Public.
type pattern struct {
	typed, glob string
	matched     bool
}

// locate also notes the patterns that match, for checkPublicMatched.
func (s *Source) locate(importPath string) Place {
	below, ok := strings.CutPrefix(path.Clean(importPath), s.dirPath+"/")
	if !ok {
		return Place{}
	}
	var place Place
	place.Module, place.Events = layout.Locate(below)
	for folder := below; folder != "."; folder = path.Dir(folder) {
		if s.shared[path.Join(s.dirPath, folder)] {
			return Place{}
		}
		for _, p := range s.public {
			if s.matches(p.glob, folder) {
				p.matched = true
				place.Public = !place.Events
			}
		}
	}
	return place
}

// matches takes a folder by its path from the modules folder.
func (s *Source) matches(glob, folder string) bool {
	_, inModule, ok := strings.Cut(folder, "/")
	// Go lets no other module import what lies under internal.
	if !ok || slices.Contains(strings.Split(inModule, "/"), "internal") {
		return false
	}
	importPath := path.Join(s.dirPath, folder)
	fromRoot := strings.TrimPrefix(importPath, s.rootPath+"/")
	return slices.ContainsFunc([]string{path.Base(folder), folder, fromRoot, importPath}, func(name string) bool {
		matched, _ := path.Match(glob, name) // setPublic has checked it
		return matched
	})
}

func (s *Source) setPublic(entries []string) error {
	var mistakes []error
	for _, typed := range entries {
		glob, err := globOf("Layout.Public", typed)
		mistakes = append(mistakes, err)
		s.public = append(s.public, &pattern{typed: typed, glob: glob})
	}
	return errors.Join(mistakes...)
}

func (s *Source) checkPublicMatched() error {
	var mistakes []error
	for _, p := range s.public {
		if !p.matched {
			mistakes = append(mistakes, fmt.Errorf(`Layout.Public has %q, which matches no package inside a module's folder and outside its internal; name one as in "pricingapi", "*pb" or "pricing/api", or remove the entry`, p.typed))
		}
	}
	return errors.Join(mistakes...)
}

func (s *Source) setShared(entries []string) error {
	s.shared = map[string]bool{}
	var mistakes []error
	for _, typed := range entries {
		glob, err := globOf("Layout.Shared", typed)
		if err != nil {
			mistakes = append(mistakes, err)
			continue
		}
		folders := findFolders(s.dir, glob)
		if len(folders) == 0 {
			folders = findFolders(s.root, glob)
		}
		if len(folders) == 0 {
			mistakes = append(mistakes, fmt.Errorf("Layout.Shared has %q, which matches no folder in %s; correct or remove the entry", typed, s.dir))
		}
		for _, folder := range folders {
			s.shared[s.importPath(folder)] = true
		}
	}
	return errors.Join(mistakes...)
}

func findFolders(dir, glob string) []string {
	names, _ := fs.Glob(os.DirFS(dir), glob) // globOf has checked it
	var folders []string
	for _, name := range names {
		folder := filepath.Join(dir, filepath.FromSlash(name))
		if info, err := os.Stat(folder); err == nil && info.IsDir() {
			folders = append(folders, folder)
		}
	}
	return folders
}

func globOf(field, typed string) (string, error) {
	glob := clean(typed)
	if glob == "." || !fs.ValidPath(glob) {
		return "", fmt.Errorf("%s has %q, which is not below Layout.Dir; give a folder's name, or its path from there", field, typed)
	}
	if _, err := path.Match(glob, ""); err != nil {
		return "", fmt.Errorf("%s has %q: %w; write it as for path.Match, with * for any part of a name", field, typed, err)
	}
	return glob, nil
}

// clean makes one path of ./internal, internal/, .\internal and internal/...
func clean(typed string) string {
	slashed := strings.ReplaceAll(strings.TrimSpace(typed), `\`, "/")
	return path.Clean(strings.TrimSuffix(slashed, "/..."))
}
