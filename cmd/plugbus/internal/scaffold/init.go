package scaffold

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
)

// Init writes a small app into the Go module whose root is dir, and tells out
// what it did and what to run next.
func Init(out io.Writer, dir string) error {
	p, err := findProject(dir)
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, "go.mod")); err != nil {
		return fmt.Errorf("this folder is inside the Go module in %s; run `plugbus init` there, or `go mod init example.com/myapp` here first", p.root)
	}
	if _, err := os.Stat(p.path(listFile)); err == nil {
		return fmt.Errorf("%s already exists, so there is an app here; add to it with `plugbus new`", listFile)
	}
	// Go files that are there already could clash with the new ones in any way.
	for _, folder := range []string{".", "app", "modules/accounts", "modules/welcome"} {
		entries, _ := os.ReadDir(p.path(folder))
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) == ".go" {
				return fmt.Errorf("%s already exists; `plugbus init` needs an empty Go module", filepath.Join(folder, entry.Name()))
			}
		}
	}
	files, err := p.starter()
	if err != nil {
		return err
	}
	if err := p.write(out, files); err != nil {
		return err
	}
	fmt.Fprintln(out, "\nNext:")
	if !p.hasLibrary() {
		fmt.Fprintln(out, "  go mod edit -replace", quoteArgument(library+"="+checkout()))
	}
	fmt.Fprintln(out, "  go mod tidy\n  go test ./...\n  go run . --console 127.0.0.1:8081")
	return nil
}

func (p project) starter() ([]file, error) {
	const topic = "user-signed-up"
	accounts := p.newPlan("accounts", nil)
	if err := accounts.publish(topic); err != nil {
		return nil, err
	}
	accounts.known[0].published = true
	welcome := p.newPlan("welcome", accounts.known)
	if err := welcome.subscribe(topic); err != nil {
		return nil, err
	}

	files, err := render([]source{
		{name: "main.go", template: "main.go"},
		{name: storeFile, template: "store.go"},
		{name: "console.go", template: "console.go"},
		{name: listFile, template: "modules.go"},
		{name: "app/modules_test.go", template: "modules_test.go"},
	}, p.importPath, nil)
	if err != nil {
		return nil, err
	}
	contract, err := templates.ReadFile("templates/" + topic + ".schema.json")
	if err != nil {
		return nil, err
	}
	files = append(files, file{"app/testdata/contracts/" + topic + ".schema.json", contract})
	for _, m := range []*plan{accounts, welcome} {
		more, err := m.files()
		if err != nil {
			return nil, err
		}
		files = append(files, more...)
	}
	return files, nil
}

func (p project) hasLibrary() bool {
	return slices.ContainsFunc(p.goMod.Replace, func(r *modfile.Replace) bool { return r.Old.Path == library }) || p.requires(library)
}

func (p project) requires(module string) bool {
	return slices.ContainsFunc(p.goMod.Require, func(r *modfile.Require) bool { return r.Mod.Path == module })
}

// checkout returns the source that this program was built from, if it is still there.
func checkout() string {
	_, self, _, _ := runtime.Caller(0)
	root := filepath.Join(self, "../../../../..")
	if data, err := os.ReadFile(filepath.Join(root, "go.mod")); err == nil && modfile.ModulePath(data) == library {
		return filepath.ToSlash(root)
	}
	return "/path/to/your/plugbus/checkout"
}

func quoteArgument(text string) string {
	switch {
	case !strings.ContainsAny(text, " \t\"'`$&;|<>()*?[]{}!#\\"):
		return text
	case runtime.GOOS == "windows":
		return `"` + text + `"`
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
