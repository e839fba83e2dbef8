package scaffold

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/mod/modfile"

	"github.com/plugbus/plugbus/internal/library/layout"
)

const (
	library   = "github.com/plugbus/plugbus"
	listFile  = "app/modules.go"
	storeFile = "store.go"
)

// project is the Go module that holds an app.
type project struct {
	root, importPath string
	goMod            *modfile.File
}

// findProject returns the Go module around dir.
func findProject(dir string) (project, error) {
	name, data, err := layout.ReadGoMod(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return project{}, errors.New("there is no go.mod here or above; run `go mod init example.com/myapp`, and then `plugbus init`")
	} else if err != nil {
		return project{}, err
	}
	goMod, err := modfile.Parse(name, data, nil)
	if err != nil {
		return project{}, err
	}
	if goMod.Module == nil {
		return project{}, fmt.Errorf("%s has no module line; run `go mod edit -module example.com/myapp`", name)
	}
	return project{root: filepath.Dir(name), importPath: goMod.Module.Mod.Path, goMod: goMod}, nil
}

// path takes a slash-separated name below the root.
func (p project) path(name string) string { return filepath.Join(p.root, filepath.FromSlash(name)) }

// has reports whether the folder holds anything. One that git left empty is not in the way.
func (p project) has(folder string) bool {
	entries, _ := os.ReadDir(p.path(folder))
	return len(entries) > 0
}
