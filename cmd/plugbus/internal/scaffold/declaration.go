package scaffold

import (
	"go/ast"
	"go/constant"
	"go/types"
	"slices"

	"golang.org/x/tools/go/types/typeutil"
)

// variables has the value of each package-level variable in the events packages.
type variables map[*types.Var]value

// value is an expression, with the types of its package.
type value struct {
	ast.Expr
	info *types.Info
}

// readTopic returns nil unless v is exported, and set from a call that makes a topic with a constant name, or from bus.UpgradedFrom of that.
func (all variables) readTopic(v *types.Var) *topic {
	if !isTopic(v.Type()) || !v.Exported() {
		return nil
	}
	t := &topic{Variable: v, Payload: types.Unalias(v.Type()).(*types.Named).TypeArgs().At(0)}
	all.readNames(t, all[v])
	if t.Name == "" {
		return nil
	}
	return t
}

// readNames gives the topic the names that the expression declares.
func (all variables) readNames(t *topic, from value) {
	ast.Inspect(from.Expr, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.CallExpr:
			return all.readCall(t, node, from.info)
		case *ast.Ident:
			// Elsewhere than in UpgradedFrom, a variable made from another would only list its topic twice.
			v, _ := from.info.Uses[node].(*types.Var)
			if initial, known := all[v]; known && t.upgrades && isTopic(v.Type()) {
				all.readNames(t, initial)
			}
		}
		return true
	})
}

// readCall reports whether the parts of the call are still to be read.
func (all variables) readCall(t *topic, call *ast.CallExpr, info *types.Info) bool {
	called := typeutil.StaticCallee(info, call)
	if called == nil {
		return true
	}
	if called.FullName() == library+"/bus.UpgradedFrom" && len(call.Args) == 3 {
		old := &topic{upgrades: true}
		all.readNames(old, value{call.Args[1], info})
		t.upgrades, t.formerNames = true, slices.Concat(t.formerNames, []string{old.Name}, old.formerNames)
		all.readNames(t, value{call.Args[0], info})
		return false
	}
	for _, arg := range call.Args {
		text := info.Types[arg].Value
		switch {
		case text == nil || text.Kind() != constant.String:
		case called.Name() == "FormerlyNamed":
			t.formerNames = append(t.formerNames, constant.StringVal(text))
		case called.Name() == "NewTopic", t.Name == "" && isTopic(info.TypeOf(call)): // or a helper that calls it
			t.Name = constant.StringVal(text)
		}
	}
	return true
}

func isTopic(t types.Type) bool {
	named, ok := types.Unalias(t).(*types.Named)
	return ok && named.Obj().Name() == "Topic" && named.Obj().Pkg().Path() == library+"/bus"
}

// newestVersions leaves out the topics that an upgrade replaces, as a new module
// must not subscribe to those. Their names then find the upgrade.
func newestVersions(all []*topic) (newest []*topic) {
	for _, t := range all {
		replaced := false
		for _, other := range all {
			if other.replaces(t) {
				replaced, other.published = true, other.published || t.published
			}
		}
		if !replaced {
			newest = append(newest, t)
		}
	}
	return newest
}

// replaces reports whether t upgrades the other, or was made from it by bus.UpgradedFrom.
func (t *topic) replaces(other *topic) bool {
	if t.Name == other.Name {
		return t.upgrades && !other.upgrades
	}
	return t.upgrades && slices.Contains(t.formerNames, other.Name)
}
