package source

import (
	"cmp"
	"go/ast"
	"go/token"
	"reflect"
	"strings"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// Call is a dependency on another module's public package for more than its events.
type Call struct {
	Dependency
	Uses string // the first name that makes it a call, as in pricingapi.Quote
	At   token.Position
}

// Calls returns the calls among the dependencies. Tests make none, since they
// are not part of the running app.
func (s *Source) Calls(dependencies []Dependency, manifests []*bus.Manifest) ([]Call, error) {
	finder := callFinder{
		source: s, payloads: payloadTypes(manifests),
		values: map[string]map[string]bool{}, selectors: map[*File]selectors{},
	}
	var calls []Call
	for _, d := range dependencies {
		if d.From.Test || !d.Import.Public || d.Import.Module == d.From.Module {
			continue
		}
		call, err := finder.firstCall(d.Import)
		if err != nil {
			return nil, err
		}
		if call.Uses != "" {
			call.Dependency = d
			calls = append(calls, call)
		}
	}
	return calls, nil
}

// callFinder tells calls from events, where one package holds both, as protobuf's do.
type callFinder struct {
	source    *Source
	payloads  map[typeName]bool
	values    map[string]map[string]bool // the constants and topics of each package, by import path
	selectors map[*File]selectors        // so that a file is parsed once, however much it imports
}

// selectors has a file's expressions of the form x.Name, in order, by x.
type selectors map[string][]*ast.SelectorExpr

type typeName struct{ importPath, name string }

// firstCall returns the zero Call if the importing file uses only constants,
// topics and payload types of the package.
func (c callFinder) firstCall(im *Import) (Call, error) {
	files, err := c.source.readPackage(im.Path)
	if err != nil {
		return Call{}, err
	}
	// With no names to judge by, the import itself counts.
	if len(files) == 0 || im.alias == "_" || im.alias == "." {
		return Call{Uses: im.Path, At: im.At}, nil
	}
	values, err := c.constantsAndTopics(im.Path, files)
	if err != nil {
		return Call{}, err
	}
	used, err := c.selectorsIn(im.file)
	if err != nil {
		return Call{}, err
	}
	qualifier := cmp.Or(im.alias, files[0].packageName)
	for _, selector := range used[qualifier] {
		name := selector.Sel.Name
		// Protobuf calls the parts of a message Message_Part, and reflection does not reach those of a oneof.
		outer, _, _ := strings.Cut(name, "_")
		if !values[name] && !c.payloads[typeName{im.Path, name}] && !c.payloads[typeName{im.Path, outer}] {
			return Call{Uses: qualifier + "." + name, At: c.source.positions.Position(selector.Pos())}, nil
		}
	}
	return Call{}, nil
}

func (c callFinder) selectorsIn(f *File) (selectors, error) {
	if found, ok := c.selectors[f]; ok {
		return found, nil
	}
	syntax, err := c.source.parse(f.name, 0)
	if err != nil {
		return nil, err
	}
	found := selectors{}
	for node := range ast.Preorder(syntax) {
		selector, ok := node.(*ast.SelectorExpr)
		if !ok {
			continue
		}
		if x, ok := selector.X.(*ast.Ident); ok {
			found[x.Name] = append(found[x.Name], selector)
		}
	}
	c.selectors[f] = found
	return found, nil
}

func (c callFinder) constantsAndTopics(importPath string, files []*File) (map[string]bool, error) {
	if names, ok := c.values[importPath]; ok {
		return names, nil
	}
	names := map[string]bool{}
	for _, f := range files {
		syntax, err := c.source.parse(f.name, 0)
		if err != nil {
			return nil, err
		}
		for _, declaration := range syntax.Decls {
			group, ok := declaration.(*ast.GenDecl)
			if !ok || group.Tok != token.CONST && group.Tok != token.VAR {
				continue
			}
			for _, spec := range group.Specs {
				value := spec.(*ast.ValueSpec)
				for i, name := range value.Names {
					names[name.Name] = group.Tok == token.CONST || i < len(value.Values) && isTopic(value.Values[i])
				}
			}
		}
	}
	c.values[importPath] = names
	return names, nil
}

// isTopic reports whether the expression is bus.NewTopic[T](name), with any methods called on it.
func isTopic(e ast.Expr) bool {
	switch e := e.(type) {
	case *ast.CallExpr:
		return isTopic(e.Fun)
	case *ast.IndexExpr:
		return isTopic(e.X)
	case *ast.SelectorExpr:
		return e.Sel.Name == "NewTopic" || isTopic(e.X)
	}
	return false
}

// payloadTypes returns the topics' payload types, and the types of their fields at any depth.
func payloadTypes(manifests []*bus.Manifest) map[typeName]bool {
	names := map[typeName]bool{}
	seen := map[reflect.Type]bool{}
	var add func(t reflect.Type)
	add = func(t reflect.Type) {
		if t == nil || seen[t] {
			return
		}
		seen[t] = true
		name, _, _ := strings.Cut(t.Name(), "[") // without type arguments
		names[typeName{t.PkgPath(), name}] = true
		switch t.Kind() {
		case reflect.Map:
			add(t.Key())
			add(t.Elem())
		case reflect.Pointer, reflect.Slice, reflect.Array:
			add(t.Elem())
		case reflect.Struct:
			for field := range t.Fields() {
				add(field.Type)
			}
		}
	}
	for _, m := range manifests {
		for _, publication := range manifest.Of(m).Publishes {
			add(publication.Payload)
		}
		for _, subscription := range manifest.Of(m).Subscribes {
			add(subscription.Payload)
		}
	}
	return names
}
