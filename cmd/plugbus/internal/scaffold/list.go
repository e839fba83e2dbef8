package scaffold

import (
	"bytes"
	"errors"
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/tools/go/ast/astutil"
)

const byteOrderMark = "\uFEFF"

// listWith returns the list of modules with these added, in the file's own line endings.
func (p project) listWith(modules ...*types.Package) (file, error) {
	list, err := os.ReadFile(p.path(listFile))
	if errors.Is(err, fs.ErrNotExist) {
		return file{}, fmt.Errorf("%s has no %s; run `plugbus init` there to start an app", p.root, listFile)
	} else if err != nil {
		return file{}, err
	}
	for _, module := range modules {
		list, err = p.addToList(list, module)
		if err != nil {
			return file{}, err
		}
	}
	return file{listFile, list}, nil
}

func (p project) addToList(old []byte, module *types.Package) ([]byte, error) {
	positions := token.NewFileSet()
	syntax, err := parser.ParseFile(positions, listFile, old, 0)
	if err != nil {
		return nil, fmt.Errorf("%w; mend that first", err)
	}
	list := findList(syntax)
	if list == nil {
		return nil, fmt.Errorf("%s has no `var Modules = []busfx.Module{...}` to add the module to; write the list in that form", listFile)
	}
	taken, err := p.appScope(syntax)
	if err != nil {
		return nil, err
	}
	for _, spec := range syntax.Imports {
		if unquote(spec.Path) == module.Path() {
			return nil, fmt.Errorf("%s still imports %s, which is gone; take it out of the imports and the list first", listFile, module.Path())
		}
		if spec.Name != nil {
			taken[spec.Name.Name] = true
		} else {
			taken[path.Base(unquote(spec.Path))] = true
		}
	}
	name := taken.claim(module.Name(), "module")

	// The entry goes in as text, which leaves each comment beside its own entry.
	at, entry := list.Rbrace, name+".Module,\n"
	if n := len(list.Elts); n > 0 && positions.Position(list.Elts[n-1].End()).Line == positions.Position(at).Line {
		at, entry = list.Elts[n-1].End(), ", "+name+".Module"
	} else if positions.Position(list.Lbrace).Line == positions.Position(at).Line {
		entry = "\n" + entry
	}
	offset := positions.Position(at).Offset
	if syntax, err = parser.ParseFile(positions, listFile, slices.Concat(old[:offset], []byte(entry), old[offset:]), parser.ParseComments); err != nil {
		return nil, err
	}
	if name == module.Name() {
		name = ""
	}
	astutil.AddNamedImport(positions, syntax, name, module.Path())

	var text bytes.Buffer
	if bytes.HasPrefix(old, []byte(byteOrderMark)) {
		text.WriteString(byteOrderMark)
	}
	if err := format.Node(&text, positions, syntax); err != nil {
		return nil, err
	}
	if bytes.Contains(old, []byte("\r\n")) {
		return bytes.ReplaceAll(text.Bytes(), []byte("\n"), []byte("\r\n")), nil
	}
	return text.Bytes(), nil
}

func findList(syntax *ast.File) *ast.CompositeLit {
	for node := range ast.Preorder(syntax) {
		spec, ok := node.(*ast.ValueSpec)
		if !ok || spec.Names[0].Name != "Modules" || len(spec.Values) == 0 {
			continue
		}
		if list, ok := spec.Values[0].(*ast.CompositeLit); ok {
			if slice, ok := list.Type.(*ast.ArrayType); ok && selected(slice.Elt) == "Module" {
				return list
			}
		}
	}
	return nil
}

// appScope returns what package app declares, in any file: an import may not repeat such a name.
func (p project) appScope(list *ast.File) (scope, error) {
	entries, err := os.ReadDir(p.path("app"))
	if err != nil {
		return nil, err
	}
	taken := newScope()
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".go" {
			continue
		}
		// What parses is enough: a mistake in another file is no reason to refuse.
		syntax, _ := parser.ParseFile(token.NewFileSet(), p.path("app/"+entry.Name()), nil, 0)
		if syntax != nil && syntax.Name.Name == list.Name.Name {
			for name := range syntax.Scope.Objects {
				taken[name] = true
			}
		}
	}
	return taken, nil
}
