package scaffold

import (
	"fmt"
	"go/token"
	"go/types"
	"path"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/internal/library/layout"
	"github.com/plugbus/plugbus/internal/library/suggest"
)

// plan is a module that is about to be written. Templates read its exported fields.
type plan struct {
	Name                  string
	Package, Events       *types.Package
	Publishes, Subscribes []*use
	NewTopics             []*use
	Tx, Batch             bool // the kind of its handlers; with neither, they take one event

	known           []*topic // the app's topics, and the new ones
	goNames, fields scope
	notes           []string
}

// A use is a topic with the names that the module's code has for it.
type use struct {
	*topic
	GoName, Field string
	Optional      bool
}

func (p project) newPlan(name string, known []*topic) *plan {
	pkg := layout.PackageName(name)
	importPath := p.importPath + "/modules/" + pkg
	return &plan{
		Name:    name,
		Package: types.NewPackage(importPath, pkg),
		Events:  types.NewPackage(importPath+"/"+pkg+"events", pkg+"events"),
		known:   slices.Clone(known), goNames: newScope(), fields: newScope(),
	}
}

// publish declares the topic in the module's own events package, unless the app has it.
func (m *plan) publish(name string) error {
	t, err := m.find(name)
	if err != nil {
		return err
	}
	if t == nil {
		return m.declare(name)
	}
	for _, other := range m.Publishes {
		if other.topic == t {
			return nil
		}
		if types.Identical(other.Payload, t.Payload) {
			return fmt.Errorf("the topics %q and %q have one payload type, so one module cannot publish both; give each its own type", other.Name, t.Name)
		}
	}
	m.Publishes = append(m.Publishes, m.use(t))
	return nil
}

func (m *plan) declare(name string) error {
	if !validName(name) {
		return fmt.Errorf("%.80q is not a valid topic name; use up to 64 of A-Z a-z 0-9 . _ -, and commas between topics", name)
	}
	if hint := suggest.DidYouMean(name, m.knownNames(), ""); hint != "" {
		m.notes = append(m.notes, fmt.Sprintf("%q is a new topic, or %s", name, hint))
	}
	u := m.use(&topic{Name: name})
	u.Payload = types.NewNamed(types.NewTypeName(token.NoPos, m.Events, u.GoName, nil), types.NewStruct(nil, nil), nil)
	u.Variable = types.NewVar(token.NoPos, m.Events, m.goNames.claim(u.GoName+"Topic", ""), nil)
	m.known, m.Publishes, m.NewTopics = append(m.known, u.topic), append(m.Publishes, u), append(m.NewTopics, u)
	return nil
}

// subscribe comes after every publish.
func (m *plan) subscribe(name string) error {
	t, err := m.find(name)
	if err != nil {
		return err
	}
	if t == nil {
		fallback := "the app has no topics yet, so add a module with --publishes first"
		if len(m.known) > 0 {
			fallback = "the topics are " + strings.Join(m.knownNames(), ", ")
		}
		return fmt.Errorf("no events package under modules/ has the topic %.80q; %s", name, suggest.DidYouMean(name, m.knownNames(), fallback))
	}
	same := func(u *use) bool { return u.topic == t }
	if slices.ContainsFunc(m.Subscribes, same) {
		return nil
	}
	if i := slices.IndexFunc(m.Publishes, same); i >= 0 {
		m.Subscribes = append(m.Subscribes, m.Publishes[i])
		return nil
	}
	u := m.use(t)
	if u.Optional = !t.published; u.Optional {
		m.notes = append(m.notes, fmt.Sprintf("no module publishes %q, so the subscription is bus.Optional()", t.Name))
	}
	m.Subscribes = append(m.Subscribes, u)
	return nil
}

// find prefers the exact name, present or former, to one that differs in case or punctuation.
func (m *plan) find(name string) (*topic, error) {
	var found []*topic
	for _, fold := range []func(string) string{strings.TrimSpace, layout.PackageName} {
		same := func(other string) bool { return fold(other) == fold(name) }
		found = slices.DeleteFunc(slices.Clone(m.known), func(t *topic) bool { return !same(t.Name) && !slices.ContainsFunc(t.formerNames, same) })
		if len(found) > 0 {
			break
		}
	}
	if len(found) == 0 {
		return nil, nil
	}
	t := found[0]
	if len(found) > 1 {
		return nil, fmt.Errorf("%q could be %s or %s; type the name exactly, and declare each topic once", name, t.describe(), found[1].describe())
	}
	if !nameable(t.Payload) {
		return nil, fmt.Errorf("other modules cannot name %v, the payload type of %q; export it", t.Payload, t.Name)
	}
	if t.Name != name {
		m.notes = append(m.notes, fmt.Sprintf("took %q for the topic %q", name, t.Name))
	}
	return t, nil
}

func (t *topic) describe() string {
	return fmt.Sprintf("%q (%s.%s)", t.Name, t.Variable.Pkg().Name(), t.Variable.Name())
}

func nameable(t types.Type) bool {
	switch t := t.(type) {
	case interface{ Obj() *types.TypeName }:
		return t.Obj().Exported() || t.Obj().Pkg() == nil
	case interface{ Elem() types.Type }:
		return nameable(t.Elem())
	}
	return true
}

func (m *plan) use(t *topic) *use {
	goName := m.goNames.claim(exportedName(t.Name), "")
	return &use{topic: t, GoName: goName, Field: m.fields.claim(strings.ToLower(goName[:1])+goName[1:], "Publisher")}
}

func (m *plan) knownNames() []string {
	var names []string
	for _, t := range m.known {
		names = append(names, t.Name)
	}
	slices.Sort(names)
	return names
}

func (m *plan) files() ([]file, error) {
	folder := path.Join("modules", m.Package.Name())
	sources := []source{
		{folder + "/module.go", "module.go", m.Package},
		{folder + "/service.go", "service.go", m.Package},
		{folder + "/service_test.go", "service_test.go", nil},
	}
	if len(m.NewTopics) > 0 {
		sources = append(sources, source{path.Join(folder, m.Events.Name(), "events.go"), "events.go", m.Events})
	}
	return render(sources, m, m.fields)
}
