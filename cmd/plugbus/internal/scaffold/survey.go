package scaffold

import (
	"errors"
	"fmt"
	"go/ast"
	"go/constant"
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
	"golang.org/x/tools/go/types/typeutil"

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
	formerNames []string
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
	var all []*topic
	for _, pkg := range loaded {
		if len(pkg.Errors) > 0 {
			return nil, fmt.Errorf("cannot read the topics in %s; %s: %w", pkg.ID, remedy, pkg.Errors[0])
		}
		for _, initial := range pkg.TypesInfo.InitOrder {
			if t := readTopic(pkg.TypesInfo, initial); t != nil {
				t.published = s.published[variable{pkg.PkgPath, t.Variable.Name()}]
				all = append(all, t)
			}
		}
	}
	return all, nil
}

// readTopic returns nil unless an exported variable is set from bus.NewTopic with a constant name.
func readTopic(info *types.Info, initial *types.Initializer) *topic {
	v := initial.Lhs[0]
	named, ok := types.Unalias(v.Type()).(*types.Named)
	if !ok || !v.Exported() || named.Obj().Name() != "Topic" || named.Obj().Pkg().Path() != library+"/bus" {
		return nil
	}
	t := &topic{Variable: v, Payload: named.TypeArgs().At(0)}
	for node := range ast.Preorder(initial.Rhs) {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			continue
		}
		called := typeutil.StaticCallee(info, call)
		for _, arg := range call.Args {
			value := info.Types[arg].Value
			switch {
			case called == nil || value == nil || value.Kind() != constant.String:
			case called.Name() == "NewTopic":
				t.Name = constant.StringVal(value)
			case called.Name() == "FormerlyNamed":
				t.formerNames = append(t.formerNames, constant.StringVal(value))
			}
		}
	}
	if t.Name == "" {
		return nil
	}
	return t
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
