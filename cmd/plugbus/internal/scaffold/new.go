package scaffold

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/plugbus/plugbus/internal/library/layout"
)

// Module is what the user asks for, as typed.
type Module struct {
	Name                  string
	Subscribes, Publishes []string
	// Handler is "tx", "batch", or else "event", which is the default.
	Handler string
}

// New writes a module into the app around dir, adds it to the app's list, and
// tells out what it did.
func New(out io.Writer, dir string, module Module) error {
	name := strings.ToLower(strings.TrimSpace(module.Name))
	if err := checkModuleName(name); err != nil {
		return err
	}
	p, err := findProject(dir)
	if err != nil {
		return err
	}
	s, err := p.survey()
	if err != nil {
		return err
	}
	if err := p.checkFree(name, s); err != nil {
		return err
	}
	m := p.newPlan(name, nil)
	m.setHandler(module.Handler)
	list, err := p.listWith(m.Package)
	if err != nil {
		return err
	}
	if len(module.Publishes)+len(module.Subscribes) > 0 {
		if m.known, err = s.topics(p); err != nil {
			return err
		}
	}
	if err := errors.Join(each(module.Publishes, m.publish), each(module.Subscribes, m.subscribe)); err != nil {
		return err
	}
	if err := p.checkHandler(m); err != nil {
		return err
	}
	files, err := m.files()
	if err != nil {
		return err
	}
	if err := p.write(out, files, list); err != nil {
		return err
	}
	for _, note := range m.notes {
		fmt.Fprintln(out, "note:", note)
	}
	fmt.Fprintf(out, "\nNext, in %s:\n", p.root)
	if m.Tx && !p.requires(testDriver) {
		fmt.Fprintln(out, "  go mod tidy")
	}
	fmt.Fprintf(out, "  go test ./modules/%s/...\n", m.Package.Name())
	if len(m.NewTopics) > 0 {
		fmt.Fprintln(out, "and, once the payloads have their fields, record their contracts:\n  go test ./app -run Contracts -plugbus.update")
	}
	return nil
}

func (p project) checkFree(name string, s survey) error {
	entries, err := os.ReadDir(p.path("modules"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if layout.PackageName(entry.Name()) == layout.PackageName(name) {
			return fmt.Errorf("modules/%s already exists; choose another name", entry.Name())
		}
	}
	if folder, ok := s.moduleNames[name]; ok {
		return fmt.Errorf("the module in modules/%s has, or had, the name %q; choose another", folder, name)
	}
	return nil
}

func each(topics []string, add func(string) error) error {
	var all []error
	for _, name := range topics {
		if name = strings.TrimSpace(name); name != "" {
			all = append(all, add(name))
		}
	}
	return errors.Join(all...)
}
