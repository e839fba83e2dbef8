package scaffold

import (
	"bytes"
	"fmt"
	"go/format"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"strconv"
	"strings"

	"github.com/plugbus/plugbus/internal/library/suggest"
)

// findShop returns the source of the plugbus that the app builds with, so that
// a copy fits that version. It may be a checkout, or lie in the module cache.
func (p project) findShop() (fs.FS, error) {
	const remedy = "finish the steps that `plugbus init` prints, up to `go mod tidy`"
	// A vendor folder lacks the shop, and -mod=readonly looks past it.
	command := exec.Command("go", "list", "-mod=readonly", "-m", "-f", "{{.Dir}}", library)
	command.Dir = p.root
	var complaint bytes.Buffer
	command.Stderr = &complaint
	out, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("cannot find the source of plugbus; %s: %w\n%s", remedy, err, bytes.TrimSpace(complaint.Bytes()))
	}
	dir := strings.TrimSpace(string(out))
	if dir == "" {
		return nil, fmt.Errorf("the source of plugbus is not on this machine; run `go mod download %s`", library)
	}
	return os.DirFS(dir), nil
}

// findShopModule takes a module's name, or a path that ends in it.
func findShopModule(shop fs.FS, typed string) (string, error) {
	entries, err := fs.ReadDir(shop, "modules")
	if err != nil {
		return "", fmt.Errorf("reading the shop in the source of plugbus: %w", err)
	}
	name := path.Base(strings.ReplaceAll(strings.TrimSpace(typed), `\`, "/"))
	var names []string
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		if strings.EqualFold(entry.Name(), name) {
			return entry.Name(), nil
		}
		names = append(names, entry.Name())
	}
	return "", fmt.Errorf("the shop has no module %.80q; %s", typed, suggest.DidYouMean(name, names, "its modules are "+strings.Join(names, ", ")))
}

// moveImports points a Go file's imports of the shop's packages at the app's
// copies. It also returns the folders of those packages.
func moveImports(name string, content []byte, app string) (moved []byte, folders []string, err error) {
	positions := token.NewFileSet()
	syntax, err := parser.ParseFile(positions, name, content, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return nil, nil, err
	}
	for _, spec := range syntax.Imports {
		folder, ok := strings.CutPrefix(unquote(spec.Path), library+"/")
		if ok && (strings.HasPrefix(folder, "modules/") || strings.HasPrefix(folder, "internal/")) {
			spec.Path.Value = strconv.Quote(app + "/" + folder)
			folders = append(folders, folder)
		}
	}
	var text bytes.Buffer
	err = format.Node(&text, positions, syntax)
	return text.Bytes(), folders, err
}
