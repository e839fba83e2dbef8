package scaffold

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/packages"

	"github.com/plugbus/plugbus/internal/library/layout"
)

// survey is what the source under modules/ declares.
type survey struct {
	moduleNames    map[string]string // present and former names, and the folder that has each
	published      map[variable]bool
	eventsPackages map[string]bool
}

type variable struct{ importPath, name string }

// topic is a topic variable in an events package.
type topic struct {
	Name        string
	Variable    *types.Var
	Payload     types.Type
	formerNames []string // and those of the topics that it upgrades
	upgrades    bool
	published   bool
}

// survey reads syntax alone, so the modules need not compile.
func (p project) survey() (survey, error) {
	s := survey{moduleNames: map[string]string{}, published: map[variable]bool{}, eventsPackages: map[string]bool{}}
	names, err := layout.GoFiles(p.path("modules"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		below, err := filepath.Rel(p.path("modules"), filepath.Dir(name))
		if err != nil {
			return s, err
		}
		folder, events := layout.Locate(filepath.ToSlash(below))
		if events {
			s.eventsPackages[p.importPath+"/modules/"+filepath.ToSlash(below)] = true
		}
		syntax, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			return s, fmt.Errorf("%w; mend that first", err)
		}
		s.readManifests(folder, syntax)
	}
	return s, nil
}

func (s survey) readManifests(folder string, syntax *ast.File) {
	for node := range ast.Preorder(syntax) {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			continue
		}
		called := selected(call.Fun)
		for _, arg := range call.Args {
			literal, ok := arg.(*ast.BasicLit)
			if ok && (called == "NewManifest" || types.ExprString(call.Fun) == "bus.FormerlyNamed") {
				s.moduleNames[unquote(literal)] = folder
			}
			if called == "Publishes" {
				for _, spec := range syntax.Imports {
					s.published[variable{unquote(spec.Path), selected(arg)}] = true
				}
			}
		}
	}
}

// topics type-checks the events packages, since a name may be a constant and a payload any type.
func (s survey) topics(p project) ([]*topic, error) {
	if len(s.eventsPackages) == 0 {
		return nil, nil
	}
	const mode = packages.NeedName | packages.NeedImports | packages.NeedTypes | packages.NeedSyntax | packages.NeedTypesInfo
	const remedy = "make `go build ./modules/...` work first, which may take a `go mod tidy`"
	loaded, err := packages.Load(&packages.Config{Mode: mode, Dir: p.root}, slices.Sorted(maps.Keys(s.eventsPackages))...)
	if err != nil {
		return nil, fmt.Errorf("cannot read the topics; %s: %w", remedy, err)
	}
	variables := variables{}
	var inOrder []*types.Var
	for _, pkg := range loaded {
		if len(pkg.Errors) > 0 {
			return nil, fmt.Errorf("cannot read the topics in %s; %s: %w", pkg.ID, remedy, pkg.Errors[0])
		}
		for _, initial := range pkg.TypesInfo.InitOrder {
			variables[initial.Lhs[0]] = value{initial.Rhs, pkg.TypesInfo}
			inOrder = append(inOrder, initial.Lhs[0])
		}
	}
	var all []*topic
	for _, v := range inOrder {
		if t := variables.readTopic(v); t != nil {
			t.published = s.published[variable{v.Pkg().Path(), v.Name()}]
			all = append(all, t)
		}
	}
	return newestVersions(all), nil
}

// selected returns y for x.y.
func selected(e ast.Expr) string {
	if selector, ok := e.(*ast.SelectorExpr); ok {
		return selector.Sel.Name
	}
	return ""
}

func unquote(literal *ast.BasicLit) string {
	text, _ := strconv.Unquote(literal.Value) // "" for a number
	return text
}
