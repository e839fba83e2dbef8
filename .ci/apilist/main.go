// Apilist prints the exported API of the module in the current directory, one
// sorted line for each feature.
//
// It omits what a program cannot depend on: comments, the names of parameters
// and type parameters, and the names of unexported and internal types.
package main

import (
	"fmt"
	"go/types"
	"log"
	"maps"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes | packages.NeedModule}, "./...")
	if err != nil {
		log.Fatal(err)
	}
	if packages.PrintErrors(loaded) > 0 {
		log.Fatal("apilist: the module does not compile")
	}
	lines := map[string]bool{}
	for _, pkg := range loaded {
		if pkg.Name == "main" || isInternal(pkg.PkgPath) {
			continue
		}
		l := lister{pkg: pkg.Types, module: pkg.Module.Path}
		for _, name := range pkg.Types.Scope().Names() {
			for _, feature := range l.features(pkg.Types.Scope().Lookup(name)) {
				lines[l.path(pkg.Types)+": "+feature] = true
			}
		}
	}
	for _, line := range slices.Sorted(maps.Keys(lines)) {
		fmt.Println(line)
	}
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// isHidden reports whether a program outside the module cannot write the type's name.
func isHidden(name *types.TypeName) bool {
	return name.Pkg() != nil && (!name.Exported() || isInternal(name.Pkg().Path()))
}

// lister describes one package.
type lister struct {
	pkg    *types.Package
	module string
	// expanding has the hidden types that are being written out, to end a recursive one.
	expanding []*types.TypeName
}

func (l lister) path(pkg *types.Package) string { return strings.TrimPrefix(pkg.Path(), l.module+"/") }

func (l lister) features(object types.Object) []string {
	if !object.Exported() {
		return nil
	}
	name, t := object.Name(), object.Type()
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s %s = %s", name, l.format(t), object.Val().ExactString())}
	case *types.Var:
		return []string{"var " + name + " " + l.format(t)}
	case *types.Func:
		return []string{"func " + name + l.signature(object.Signature())}
	}

	declaration := "type " + name
	if generic, ok := t.(interface{ TypeParams() *types.TypeParamList }); ok {
		declaration += l.typeParameters(generic.TypeParams())
	}
	// An alias of a hidden type is that type's only public name, so it is listed as the type.
	t = types.Unalias(t)
	named, ok := t.(*types.Named)
	if !ok || named.Obj() != object && !isHidden(named.Obj()) {
		return []string{declaration + " = " + l.format(t)}
	}
	features := []string{declaration + " " + l.kind(t)}
	for _, member := range l.members(t) {
		features = append(features, "type "+name+", "+member)
	}
	return features
}

// kind returns the underlying type, without the fields and methods that members lists.
func (l lister) kind(t types.Type) string {
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		return "struct"
	case *types.Interface:
		if underlying.IsMethodSet() {
			return "interface"
		}
	}
	return l.format(t.Underlying())
}

// members lists the exported fields and methods, promoted ones included, and
// whether a program can compare a struct or implement an interface.
func (l lister) members(t types.Type) (all []string) {
	if _, ok := t.Underlying().(*types.Struct); ok && types.Comparable(t) {
		all = append(all, "comparable")
	}
	for _, field := range fields(t, nil) {
		visible, _, _ := types.LookupFieldOrMethod(t, true, nil, field.Name())
		switch {
		case visible != field: // another field or method of that name hides it
		case field.Embedded():
			all = append(all, "embedded "+l.format(field.Type()))
		default:
			all = append(all, "field "+field.Name()+" "+l.format(field.Type()))
		}
	}
	ofValue := types.NewMethodSet(t)
	for method := range ofValue.Methods() {
		if method.Obj().Exported() {
			all = append(all, "method "+l.method(method))
		} else if types.IsInterface(t) {
			all = append(all, "unexported methods")
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if method.Obj().Exported() && ofValue.Lookup(nil, method.Obj().Name()) == nil {
			all = append(all, "pointer method "+l.method(method))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// fields returns the exported fields of a struct and of the structs that it embeds.
func fields(t types.Type, enclosing []*types.Struct) (all []*types.Var) {
	s, ok := t.Underlying().(*types.Struct)
	if !ok || slices.Contains(enclosing, s) {
		return nil
	}
	for field := range s.Fields() {
		if field.Exported() {
			all = append(all, field)
		}
		if field.Embedded() {
			embedded := types.Unalias(field.Type())
			if pointer, ok := embedded.(*types.Pointer); ok {
				embedded = pointer.Elem()
			}
			all = append(all, fields(embedded, append(enclosing, s))...)
		}
	}
	return all
}

func (l lister) method(method *types.Selection) string {
	return method.Obj().Name() + l.signature(method.Type().(*types.Signature))
}

// format is like types.TypeString, which would print the names that the listing omits.
func (l lister) format(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return l.named(t)
	case *types.TypeParam:
		return fmt.Sprintf("$%d", t.Index())
	case *types.Pointer:
		return "*" + l.format(t.Elem())
	case *types.Slice:
		return "[]" + l.format(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), l.format(t.Elem()))
	case *types.Map:
		return "map[" + l.format(t.Key()) + "]" + l.format(t.Elem())
	case *types.Chan:
		direction := map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}
		return direction[t.Dir()] + l.format(t.Elem())
	case *types.Signature:
		return "func" + l.signature(t)
	case *types.Struct:
		return "struct{" + strings.Join(l.members(t), "; ") + "}"
	case *types.Interface:
		if t.Empty() {
			return "any"
		}
		parts := l.members(t)
		if !t.IsMethodSet() {
			parts = append(parts, l.formatAll(slices.Collect(t.EmbeddedTypes()))...)
		}
		return "interface{" + strings.Join(parts, "; ") + "}"
	case *types.Union:
		var terms []string
		for term := range t.Terms() {
			text := l.format(term.Type())
			if term.Tilde() {
				text = "~" + text
			}
			terms = append(terms, text)
		}
		return strings.Join(terms, " | ")
	default:
		return t.String()
	}
}

func (l lister) formatAll(list []types.Type) (all []string) {
	for _, t := range list {
		all = append(all, l.format(t))
	}
	return all
}

func (l lister) named(t *types.Named) string {
	object := t.Obj()
	if isHidden(object) {
		return l.hidden(t)
	}
	name := object.Name()
	if object.Pkg() != nil && object.Pkg() != l.pkg {
		name = l.path(object.Pkg()) + "." + name
	}
	if t.TypeArgs().Len() > 0 {
		name += "[" + strings.Join(l.formatAll(slices.Collect(t.TypeArgs().Types())), ", ") + "]"
	}
	return name
}

// hidden writes a hidden type as its exported alias in this package, or else as
// what a program can do with a value of it.
func (l lister) hidden(t *types.Named) string {
	for _, name := range l.pkg.Scope().Names() {
		alias, ok := l.pkg.Scope().Lookup(name).(*types.TypeName)
		if ok && alias.Exported() && types.Identical(alias.Type(), t) {
			return name
		}
	}
	if slices.Contains(l.expanding, t.Obj()) {
		return "hidden"
	}
	l.expanding = append(l.expanding, t.Obj()) // l is a copy, so this ends with the call
	return "hidden " + l.kind(t) + "{" + strings.Join(l.members(t), "; ") + "}"
}

func (l lister) signature(s *types.Signature) string {
	parameters := l.tuple(s.Params())
	if s.Variadic() {
		last := len(parameters) - 1
		parameters[last] = "..." + strings.TrimPrefix(parameters[last], "[]")
	}
	text := l.typeParameters(s.TypeParams()) + "(" + strings.Join(parameters, ", ") + ")"
	switch results := l.tuple(s.Results()); len(results) {
	case 0:
		return text
	case 1:
		return text + " " + results[0]
	default:
		return text + " (" + strings.Join(results, ", ") + ")"
	}
}

func (l lister) tuple(tuple *types.Tuple) (all []string) {
	for v := range tuple.Variables() {
		all = append(all, l.format(v.Type()))
	}
	return all
}

func (l lister) typeParameters(list *types.TypeParamList) string {
	if list.Len() == 0 {
		return ""
	}
	var all []string
	for parameter := range list.TypeParams() {
		all = append(all, l.format(parameter)+" "+l.format(parameter.Constraint()))
	}
	return "[" + strings.Join(all, ", ") + "]"
}
