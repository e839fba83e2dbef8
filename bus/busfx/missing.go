package busfx

import (
	"reflect"
	"slices"
	"strings"
)

// checkVisibility is the remedy when a value is absent although all that it needs has a constructor.
const checkVisibility = "check that neither it nor anything that it needs is fx.Private to another fx.Module, that any fx.As or fx.From names the type that is needed, and that the members of its value groups can be built"

// findMissing explains why an optional parameter of type t came as its zero value.
// fx gives no error for that, whether t has no constructor or its constructor
// lacks something.
//
// It returns the dependency that nothing provides, which may be t itself. It
// ignores fx.Private and the members of value groups, so it may find none. Use
// the result only to word an error.
func (i *inventory) findMissing(t reflect.Type) (missing dependency, found bool) {
	if !i.complete {
		return dependency{}, false
	}
	queue := []dependency{{typ: t}}
	for next := 0; next < len(queue); next++ {
		needed := queue[next]
		constructors := i.constructorsOf(needed)
		if len(constructors) == 0 && !providedByFx(needed.typ) {
			return needed, true
		}
		for _, constructor := range constructors {
			for _, parameter := range constructor.parameters {
				if parameter.required() && !slices.Contains(queue, parameter) {
					queue = append(queue, parameter)
				}
			}
		}
	}
	return dependency{}, false
}

func (i *inventory) constructorsOf(needed dependency) (all []signature) {
	for _, constructor := range i.constructors {
		for _, result := range constructor.results {
			asInterface := constructor.asInterfaces && result.typ.AssignableTo(needed.typ)
			if (result.typ == needed.typ || asInterface) && result.name() == needed.name() && !result.inGroup() {
				all = append(all, constructor)
			}
		}
	}
	return all
}

// providedByFx reports whether t is one of fx's own types, such as fx.Lifecycle.
func providedByFx(t reflect.Type) bool { return strings.HasPrefix(t.PkgPath(), "go.uber.org/fx") }

// misplacedPublisher returns a publisher type that a function outside every
// module requires and cannot get, or nil.
func (i *inventory) misplacedPublisher() reflect.Type {
	for _, function := range i.outsideModules {
		for _, parameter := range function.parameters {
			isPublisher := payloadOf(parameter.typ) != nil
			if isPublisher && parameter.required() && !returns(i.outsideModules, parameter.typ) {
				return parameter.typ
			}
		}
	}
	return nil
}
