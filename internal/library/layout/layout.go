// Package layout knows how an app's modules lie on disk.
package layout

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"
)

// ReadGoMod returns the absolute name and the content of the go.mod in dir, or
// of the nearest above it. If there is none, the error is [fs.ErrNotExist].
func ReadGoMod(dir string) (name string, data []byte, err error) {
	root, err := filepath.Abs(dir)
	if err != nil {
		return "", nil, err
	}
	for ; ; root = filepath.Dir(root) {
		name = filepath.Join(root, "go.mod")
		data, err = os.ReadFile(name)
		if !errors.Is(err, fs.ErrNotExist) || root == filepath.Dir(root) {
			return name, data, err
		}
	}
}

// GoFiles lists the Go files under dir, for any platform and build tags. Like
// the go command, it passes over testdata, vendor, nested Go modules, and names
// that begin with a dot or an underscore.
func GoFiles(dir string) ([]string, error) {
	var files []string
	// The separator makes the walk enter dir even if it is a symbolic link.
	root := filepath.Clean(dir) + string(filepath.Separator)
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		name := entry.Name()
		if entry.IsDir() {
			if _, err := os.Stat(filepath.Join(path, "go.mod")); err == nil || hidden(name) || name == "testdata" || name == "vendor" {
				return filepath.SkipDir
			}
		} else if IsGoFile(entry) {
			files = append(files, path)
		}
		return nil
	})
	return files, err
}

// IsGoFile reports whether the go command would take the entry for a Go file.
func IsGoFile(entry fs.DirEntry) bool {
	return !entry.IsDir() && !hidden(entry.Name()) && filepath.Ext(entry.Name()) == ".go"
}

func hidden(name string) bool { return name[0] == '.' || name[0] == '_' }

// Locate takes a slash-separated package path below the modules folder. It
// returns the module's folder, and whether the package is that module's events
// package or lies within it.
func Locate(path string) (module string, events bool) {
	module, rest, _ := strings.Cut(path, "/")
	child, _, _ := strings.Cut(rest, "/")
	return module, strings.HasSuffix(child, "events")
}

// PackageName returns the Go package name for a module: giftcards for Gift-Cards.
func PackageName(module string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, module)
}
