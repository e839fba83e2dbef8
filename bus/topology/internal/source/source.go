package source

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/mod/modfile"

	"github.com/plugbus/plugbus/internal/library/layout"
)

// Layout has the fields of topology.Layout, which describes them.
type Layout struct {
	Dir            string
	Public, Shared []string
}

// Source is the Go files of an app's modules.
type Source struct {
	Files        []*File
	Dependencies []Dependency // set by Read alone

	root, rootPath string // the Go module's folder and import path
	dir, dirPath   string // those of the modules folder
	shownDir       string // dir as the user gave it, for positions
	shared         map[string]bool
	public         []*pattern
	positions      *token.FileSet
	packages       map[string][]*File // those read so far, by import path
}

// File is a Go file, and the place of its package.
type File struct {
	Place
	Test    bool
	At      token.Position // of the package clause
	Imports []*Import

	name, packageName string
}

// Import is an import of a package of the app's own Go module, and its place.
type Import struct {
	Place
	Path string
	At   token.Position

	file  *File
	alias string
}

// ReadFolder reads the modules in dir, which is relative to the working directory.
func ReadFolder(dir string) (*Source, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	// A link's own path is not the one by which its packages are imported.
	absolute, err = filepath.EvalSymlinks(absolute)
	if err != nil {
		return nil, fmt.Errorf("%w; give the folder relative to the test's own", err)
	}
	return read(absolute, Layout{Dir: dir})
}

// Read reads the modules of a layout, in the Go module around the working directory.
func Read(l Layout) (*Source, error) {
	l.Dir = filepath.FromSlash(clean(cmp.Or(l.Dir, "modules")))
	dir := l.Dir
	if !filepath.IsAbs(dir) {
		root, _, err := findGoModule(".")
		if err != nil {
			return nil, err
		}
		dir = filepath.Join(root, dir)
	}
	if _, err := os.Stat(dir); err != nil {
		return nil, fmt.Errorf(`Layout.Dir is %q: %w; run this in the app's source, and give the folder from that of go.mod, as in "modules" or "."`, l.Dir, err)
	}
	s, err := read(dir, l)
	if err != nil {
		return nil, err
	}
	s.Dependencies, err = s.findDependencies()
	return s, err
}

func read(dir string, l Layout) (*Source, error) {
	names, err := layout.GoFiles(dir)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, errNoModules
	}
	s := &Source{dir: dir, shownDir: l.Dir, positions: token.NewFileSet(), packages: map[string][]*File{}}
	s.root, s.rootPath, err = findGoModule(dir)
	if err != nil {
		return nil, err
	}
	s.dirPath = s.importPath(dir)
	if err := errors.Join(s.setShared(l.Shared), s.setPublic(l.Public)); err != nil {
		return nil, err
	}
	for _, name := range names {
		if s.locate(s.importPath(filepath.Dir(name))).Module == "" {
			continue // shared code is read only if a module imports it
		}
		f, err := s.readFile(name)
		if err != nil {
			return nil, err
		}
		s.Files = append(s.Files, f)
	}
	if len(s.Files) == 0 {
		return nil, errNoModules
	}
	return s, s.checkPublicMatched()
}

var errNoModules = errors.New("its folders have no Go files; give the folder that holds one folder for each module")

// findGoModule returns the folder and the import path of the Go module around dir.
func findGoModule(dir string) (root, rootPath string, err error) {
	dir, err = filepath.Abs(dir)
	if err != nil {
		return "", "", err
	}
	name, data, err := layout.ReadGoMod(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return "", "", fmt.Errorf("there is no go.mod in %s or above; imports are read from the app's source, so run this in a checkout of it", dir)
	} else if err != nil {
		return "", "", err
	}
	rootPath = modfile.ModulePath(data)
	if rootPath == "" {
		return "", "", fmt.Errorf("%s has no module line; add one", name)
	}
	return filepath.Dir(name), rootPath, nil
}

// importPath takes an absolute folder in the Go module.
func (s *Source) importPath(folder string) string {
	below, _ := filepath.Rel(s.root, folder) // two absolute paths on one volume cannot fail
	return path.Join(s.rootPath, filepath.ToSlash(below))
}

func (s *Source) readFile(name string) (*File, error) {
	syntax, err := s.parse(name, parser.ImportsOnly)
	if err != nil {
		return nil, err
	}
	f := &File{
		Place: s.locate(s.importPath(filepath.Dir(name))),
		Test:  strings.HasSuffix(name, "_test.go"),
		At:    s.positions.Position(syntax.Package),
		name:  name, packageName: syntax.Name.Name,
	}
	for _, spec := range syntax.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
		if !strings.HasPrefix(imported+"/", s.rootPath+"/") {
			continue
		}
		im := &Import{Place: s.locate(imported), Path: imported, At: s.positions.Position(spec.Pos()), file: f}
		if spec.Name != nil {
			im.alias = spec.Name.Name
		}
		f.Imports = append(f.Imports, im)
	}
	return f, nil
}

// readPackage returns the files that an import of the package compiles.
func (s *Source) readPackage(importPath string) ([]*File, error) {
	if files, ok := s.packages[importPath]; ok {
		return files, nil
	}
	folder := filepath.Join(s.root, filepath.FromSlash(strings.TrimPrefix(importPath, s.rootPath)))
	entries, err := os.ReadDir(folder)
	// Another Go module's path may begin with this one's, and then has no folder here.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var files []*File
	for _, entry := range entries {
		if !layout.IsGoFile(entry) || strings.HasSuffix(entry.Name(), "_test.go") {
			continue
		}
		f, err := s.readFile(filepath.Join(folder, entry.Name()))
		if err != nil {
			return nil, err
		}
		if f.packageName != "main" { // a generator that a build tag keeps out of the package
			files = append(files, f)
		}
	}
	s.packages[importPath] = files
	return files, nil
}

func (s *Source) parse(name string, mode parser.Mode) (*ast.File, error) {
	text, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	below, err := filepath.Rel(s.dir, name)
	if err != nil {
		return nil, err
	}
	return parser.ParseFile(s.positions, filepath.Join(s.shownDir, below), text, mode|parser.SkipObjectResolution)
}
