package scaffold

import (
	"bytes"
	"errors"
	"fmt"
	"go/types"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// Copy copies a module of the sample shop into the app around dir, with the
// modules and packages that it needs. It adds the modules to the app's list, and
// tells out what it did.
func Copy(out io.Writer, dir, typed string) error {
	p, err := findProject(dir)
	if err != nil {
		return err
	}
	shop, err := p.findShop()
	if err != nil {
		return err
	}
	name, err := findShopModule(shop, typed)
	if err != nil {
		return err
	}
	if p.has("modules/" + name) {
		return fmt.Errorf("modules/%s already exists; move it away to copy the shop's", name)
	}
	c := &copyPlan{app: p, shop: shop}
	if err := c.add("modules/" + name); err != nil {
		return err
	}
	slices.SortFunc(c.files, func(a, b file) int { return strings.Compare(a.name, b.name) })
	list, err := c.list()
	if err != nil {
		return err
	}
	store, err := c.durableStore()
	if err != nil {
		return err
	}
	if err := p.write(out, c.files, append(store, list)...); err != nil {
		return err
	}
	for _, note := range c.notes {
		fmt.Fprintln(out, "note:", note)
	}
	fmt.Fprintf(out, "\nNext, in %s:\n  go mod tidy\n  go test ./app -run Contracts -plugbus.update\n  go test ./...\n", p.root)
	return nil
}

// copyPlan is what is about to be copied.
type copyPlan struct {
	app     project
	shop    fs.FS
	folders []string // those copied, or kept because the app has them
	modules []string // the names of those copied
	files   []file
	notes   []string
}

// add plans the copy of a package, and of all that it imports from the shop. An
// events package brings its whole module, since a bus does not start with a
// subscription that nobody publishes to.
func (c *copyPlan) add(pkg string) error {
	folder := pkg
	below, inModule := strings.CutPrefix(pkg, "modules/")
	module, _, _ := strings.Cut(below, "/")
	if inModule {
		folder = "modules/" + module
	}
	if c.app.has(folder) && !c.app.has(pkg) {
		return fmt.Errorf("the copy needs the shop's %s, which your %s lacks; rename your module first", pkg, folder)
	}
	if slices.Contains(c.folders, folder) {
		return nil
	}
	c.folders = append(c.folders, folder)
	if c.app.has(folder) {
		c.notes = append(c.notes, fmt.Sprintf("the app has %s already, so the copy uses that", folder))
		return nil
	}
	err := fs.WalkDir(c.shop, folder, func(name string, entry fs.DirEntry, err error) error {
		// The tests of a shared package need the servers of plugbus's own test environment.
		if err != nil || entry.IsDir() || !inModule && strings.HasSuffix(name, "_test.go") {
			return err
		}
		return c.addFile(name)
	})
	if inModule {
		c.modules = append(c.modules, module)
	}
	return err
}

func (c *copyPlan) addFile(name string) error {
	content, err := fs.ReadFile(c.shop, name)
	if err != nil {
		return err
	}
	var imported []string
	if path.Ext(name) == ".go" {
		content, imported, err = moveImports(name, content, c.app.importPath)
		if err != nil {
			return err
		}
	}
	c.files = append(c.files, file{name, content})
	for _, pkg := range imported {
		if err := c.add(pkg); err != nil {
			return err
		}
	}
	return nil
}

// list returns the app's list with the copied modules.
func (c *copyPlan) list() (file, error) {
	s, err := c.app.survey()
	if err != nil {
		return file{}, err
	}
	var packages []*types.Package
	for _, name := range c.modules {
		if folder, ok := s.moduleNames[name]; ok {
			return file{}, fmt.Errorf("the module in modules/%s has, or had, the name %q, which a module of the shop needs", folder, name)
		}
		packages = append(packages, types.NewPackage(c.app.importPath+"/modules/"+name, name))
	}
	return c.app.listWith(packages...)
}

// durableStore returns the store.go that gives the shop's modules their *sql.DB,
// or no file if the app's is no longer the one from Init.
func (c *copyPlan) durableStore() ([]file, error) {
	stores, err := render([]source{{name: storeFile, template: "store.go"}, {name: storeFile, template: "store_sqlite.go"}}, nil, nil)
	if err != nil {
		return nil, err
	}
	memory, sqlite := stores[0], stores[1]
	current, err := os.ReadFile(c.app.path(storeFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	current = bytes.ReplaceAll(current, []byte("\r\n"), []byte("\n"))
	switch {
	case bytes.Equal(current, memory.content):
		c.notes = append(c.notes, "the shop's modules need a database, so store.go now opens SQLite in app.db, for the events too")
		return []file{sqlite}, nil
	case !bytes.Equal(current, sqlite.content):
		c.notes = append(c.notes, `the shop's modules need the app to provide a *sql.DB; see "Make it durable" in plugbus's docs/tutorial.md`)
	}
	return nil, nil
}
