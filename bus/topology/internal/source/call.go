package source

import (
	"cmp"
	"go/ast"
	"go/token"
	"strings"

	"github.com/plugbus/plugbus/bus"
)

// Call is a dependency on another module's public package for more than its events.
type Call struct {
	Dependency
	Uses string // the first name that makes it a call, as in pricingapi.Quote
	At   token.Position
}

// Calls returns the calls among the dependencies. Tests make none, since they
// are not part of the running app.
func (s *Source) Calls(manifests []*bus.Manifest) ([]Call, error) {
	finder := callFinder{
		source: s, payloads: payloadTypes(manifests),
		values: valueFinder{s, map[string]map[string]*declaration{}}, selectors: map[*File]selectors{},
	}
	var calls []Call
	for _, d := range s.Dependencies {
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
	values    valueFinder
	selectors map[*File]selectors // so that a file is parsed once, however much it imports
}

// selectors has a file's expressions of the form x.Name, in order, by x.
type selectors map[string][]*ast.SelectorExpr

// firstCall returns the zero Call if the importing file uses only constants,
// topics and payload types of the package.
func (c callFinder) firstCall(im *Import) (Call, error) {
	qualifier, err := c.source.qualifierOf(im)
	if err != nil {
		return Call{}, err
	}
	// With no names to judge by, the import itself counts.
	if qualifier == "" || qualifier == "_" || qualifier == "." {
		return Call{Uses: im.Path, At: im.At}, nil
	}
	used, err := c.selectorsIn(im.file)
	if err != nil {
		return Call{}, err
	}
	for _, selector := range used[qualifier] {
		name := selector.Sel.Name
		isValue, err := c.values.isValue(im.Path, name)
		if err != nil {
			return Call{}, err
		}
		// Protobuf names what belongs to a message or an enum after it, as in Status_name.
		outer, _, _ := strings.Cut(name, "_")
		if !isValue && !c.payloads[typeName{im.Path, name}] && !c.payloads[typeName{im.Path, outer}] {
			return Call{Uses: qualifier + "." + name, At: c.source.positions.Position(selector.Pos())}, nil
		}
	}
	return Call{}, nil
}

// qualifierOf returns the name by which the importing file knows the package, or "" if that has no source here.
func (s *Source) qualifierOf(im *Import) (string, error) {
	files, err := s.readPackage(im.Path)
	if len(files) == 0 {
		return "", err
	}
	return cmp.Or(im.alias, files[0].packageName), nil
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
