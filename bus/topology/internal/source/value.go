package source

import (
	"go/ast"
	"go/token"
)

// valueFinder tells a package's constants and topics from its other names. It
// goes by syntax, as the source need not compile.
type valueFinder struct {
	source   *Source
	packages map[string]map[string]*declaration // by import path, and then by name
}

// declaration is a package-level constant, variable or function.
type declaration struct {
	file     *File
	constant bool
	// clue is a variable's type or else its value, or the type of a function's only result.
	clue      ast.Expr
	following bool // ends a circle of variables
}

// isValue reports whether the name is a constant or a topic.
func (v valueFinder) isValue(importPath, name string) (bool, error) {
	declarations, err := v.declarationsIn(importPath)
	if d := declarations[name]; d == nil || d.constant {
		return d != nil, err
	}
	return v.namesTopic(importPath, name)
}

// namesTopic reports whether the name is a topic, or a function that returns one.
func (v valueFinder) namesTopic(importPath, name string) (bool, error) {
	declarations, err := v.declarationsIn(importPath)
	d := declarations[name]
	if d == nil || d.following {
		return false, err
	}
	d.following = true
	defer func() { d.following = false }()
	return v.isTopic(importPath, d.file, d.clue)
}

// isTopic reports whether the expression is the type bus.Topic[T], or begins
// with bus.NewTopic, bus.UpgradedFrom, another topic or a function that returns one.
func (v valueFinder) isTopic(importPath string, f *File, e ast.Expr) (bool, error) {
	switch e := e.(type) {
	case *ast.CallExpr:
		return v.isTopic(importPath, f, e.Fun)
	case *ast.IndexListExpr:
		return v.isTopic(importPath, f, e.X)
	case *ast.IndexExpr:
		if generic, ok := e.X.(*ast.SelectorExpr); ok && generic.Sel.Name == "Topic" {
			return true, nil
		}
		return v.isTopic(importPath, f, e.X)
	case *ast.Ident:
		return v.namesTopic(importPath, e.Name)
	case *ast.SelectorExpr:
		if e.Sel.Name == "NewTopic" || e.Sel.Name == "UpgradedFrom" {
			return true, nil
		}
		for _, im := range f.Imports {
			qualifier, err := v.source.qualifierOf(im)
			if err != nil {
				return false, err
			}
			if x, ok := e.X.(*ast.Ident); ok && x.Name == qualifier {
				return v.namesTopic(im.Path, e.Sel.Name)
			}
		}
		return v.isTopic(importPath, f, e.X)
	}
	return false, nil
}

func (v valueFinder) declarationsIn(importPath string) (map[string]*declaration, error) {
	if found, ok := v.packages[importPath]; ok {
		return found, nil
	}
	files, err := v.source.readPackage(importPath)
	if err != nil {
		return nil, err
	}
	found := map[string]*declaration{}
	for _, f := range files {
		syntax, err := v.source.parse(f.name, 0)
		if err != nil {
			return nil, err
		}
		for _, d := range syntax.Decls {
			addDeclarations(found, f, d)
		}
	}
	v.packages[importPath] = found
	return found, nil
}

func addDeclarations(found map[string]*declaration, f *File, d ast.Decl) {
	switch d := d.(type) {
	case *ast.FuncDecl:
		if d.Recv == nil && d.Type.Results.NumFields() == 1 {
			found[d.Name.Name] = &declaration{file: f, clue: d.Type.Results.List[0].Type}
		}
	case *ast.GenDecl:
		for _, spec := range d.Specs {
			value, ok := spec.(*ast.ValueSpec)
			if !ok {
				continue
			}
			for i, name := range value.Names {
				clue := value.Type
				if clue == nil && i < len(value.Values) {
					clue = value.Values[i]
				}
				found[name.Name] = &declaration{file: f, constant: d.Tok == token.CONST, clue: clue}
			}
		}
	}
}
