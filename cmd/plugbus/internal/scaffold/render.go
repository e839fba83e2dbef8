package scaffold

import (
	"bytes"
	"embed"
	"fmt"
	"go/format"
	"go/types"
	"maps"
	"path"
	"slices"
	"strings"
	"text/template"
)

//go:embed templates
var templates embed.FS

// templateNames are the identifiers that templates declare, which no import may take.
const templateNames = "s e t db tx batch ctx err got fake payload service lifecycle Service NewService Manifest Module"

// source is a Go file to render.
type source struct {
	name, template string
	pkg            *types.Package // nil unless the file could name its own package's types
}

// render fills in each template, and puts the imports that it asked for in place of its "import ()".
func render(sources []source, data any, inUse scope) ([]file, error) {
	var files []file
	for _, s := range sources {
		im := imports{own: s.pkg, names: map[string]string{}, scope: newScope(strings.Fields(templateNames)...)}
		maps.Copy(im.scope, inUse)
		t, err := template.New(s.template+".tmpl").Funcs(im.funcs()).ParseFS(templates, "templates/"+s.template+".tmpl")
		if err != nil {
			return nil, err
		}
		var text bytes.Buffer
		if err := t.Execute(&text, data); err != nil {
			return nil, err
		}
		content, err := format.Source(bytes.Replace(text.Bytes(), []byte("import ()"), []byte(im.declaration()), 1))
		if err != nil {
			return nil, fmt.Errorf("generating %s: %w", s.name, err)
		}
		files = append(files, file{s.name, content})
	}
	return files, nil
}

// imports gives each package that a file uses a name of its own.
type imports struct {
	own   *types.Package
	names map[string]string // by import path
	scope scope
}

func (im imports) funcs() template.FuncMap {
	byPath := func(importPath string) string { return im.name(types.NewPackage(importPath, path.Base(importPath))) }
	typeName := func(t types.Type) string { return types.TypeString(t, im.name) }
	return template.FuncMap{
		"pkg":     byPath,
		"plugbus": func(below string) string { return byPath(library + "/" + below) },
		"name":    im.name,
		"type":    typeName,
		"topic":   func(u *use) string { return im.name(u.Variable.Pkg()) + "." + u.Variable.Name() },
		"importTestDriver": func() string {
			im.names[testDriver] = "_"
			return ""
		},
		// A nil pointer would make the topic's key function panic.
		"declarePayload": func(t types.Type) string {
			if pointer, ok := t.Underlying().(*types.Pointer); ok {
				return "payload := new(" + typeName(pointer.Elem()) + ")"
			}
			return "var payload " + typeName(t)
		},
	}
}

func (im imports) name(pkg *types.Package) string {
	if pkg == im.own {
		return ""
	}
	if im.names[pkg.Path()] == "" {
		im.names[pkg.Path()] = im.scope.claim(pkg.Name(), "pkg")
	}
	return im.names[pkg.Path()]
}

// declaration has three groups: the standard library, fx, and the rest.
func (im imports) declaration() string {
	var groups [3]string
	for _, importPath := range slices.Sorted(maps.Keys(im.names)) {
		group, alias := 2, im.names[importPath]
		if !strings.Contains(importPath, ".") && !strings.Contains(importPath, "/modules/") && path.Base(importPath) != "app" {
			group = 0
		} else if strings.HasPrefix(importPath, "go.uber.org/") {
			group = 1
		}
		if alias == path.Base(importPath) {
			alias = ""
		}
		groups[group] += fmt.Sprintf("%s %q\n", alias, importPath)
	}
	if len(im.names) == 0 {
		return ""
	}
	return "import (\n" + strings.TrimSpace(strings.Join(groups[:], "\n")) + "\n)"
}
