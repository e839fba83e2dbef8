package topologytest

import (
	"errors"
	"fmt"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/packages"

	"github.com/plugbus/plugbus/internal/library/layout"
)

// source is the Go files of the modules folder.
type source struct {
	prefix string // the folder's import path, and a slash
	files  []file
}

type file struct {
	module  string
	events  bool
	at      token.Position // of the package clause
	imports []use
}

type use struct {
	path string
	at   token.Position
}

// readSource opens the files itself, because go test would otherwise reuse a
// cached result after they change.
func readSource(dir string) (source, error) {
	var s source
	names, err := layout.GoFiles(dir)
	if err != nil {
		return s, fmt.Errorf("%w; give the folder relative to the test's own", err)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return filepath.Dir(name) == filepath.Clean(dir) })
	if len(names) == 0 {
		return s, errors.New("its folders have no Go files; give the folder that holds one folder for each module")
	}
	if s.prefix, err = importPrefix(dir, names[0]); err != nil {
		return s, err
	}
	positions := token.NewFileSet()
	for _, name := range names {
		folder, err := filepath.Rel(dir, filepath.Dir(name))
		if err != nil {
			return s, err
		}
		syntax, err := parser.ParseFile(positions, name, nil, parser.ImportsOnly)
		if err != nil {
			return s, err
		}
		f := file{at: positions.Position(syntax.Package)}
		f.module, f.events = layout.Locate(filepath.ToSlash(folder))
		for _, spec := range syntax.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
			f.imports = append(f.imports, use{imported, positions.Position(spec.Pos())})
		}
		s.files = append(s.files, f)
	}
	return s, nil
}

// importPrefix works back from the import path of one file's package, since dir
// need not be a package itself.
func importPrefix(dir, file string) (string, error) {
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName, Dir: filepath.Dir(file)}, ".")
	if err != nil {
		return "", err
	}
	folder, err := filepath.Rel(dir, filepath.Dir(file))
	if err != nil {
		return "", err
	}
	for _, p := range loaded {
		if prefix, ok := strings.CutSuffix(p.PkgPath, filepath.ToSlash(folder)); ok {
			return prefix, nil
		}
	}
	return "", fmt.Errorf("the go command knows no import path for %s; put it in a Go module", filepath.Dir(file))
}

func (s source) locate(importPath string) (module string, events bool) {
	below, ok := strings.CutPrefix(importPath, s.prefix)
	if !ok {
		return "", false
	}
	return layout.Locate(below)
}
