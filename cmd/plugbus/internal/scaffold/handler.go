package scaffold

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/internal/library/layout"
)

// testDriver gives a database to the test of a module with tx handlers, whatever the app's own is.
const testDriver = "modernc.org/sqlite"

// setHandler comes before the topics, so that no publisher takes the database's field.
func (m *plan) setHandler(kind string) {
	m.Tx = kind == "tx"
	m.Batch = kind == "batch"
	if m.Tx {
		m.fields.claim("db", "")
	}
}

func (p project) checkHandler(m *plan) error {
	if (m.Tx || m.Batch) && len(m.Subscribes) == 0 {
		return errors.New("the module would have no handlers; add --subscribes, or leave out --handler")
	}
	if m.Tx && !p.mayHaveDatabase() {
		return errors.New(`--handler=tx needs a *sql.DB, and the app has none; replace store.go as in "Make it durable" in plugbus's docs/tutorial.md, or choose --handler=event or --handler=batch`)
	}
	return nil
}

// mayHaveDatabase goes by imports, since only a running app shows what fx provides.
func (p project) mayHaveDatabase() bool {
	names, err := layout.GoFiles(p.root)
	if err != nil {
		return true // a folder that cannot be read, such as a database's volume, proves nothing
	}
	isSQL := func(spec *ast.ImportSpec) bool { return unquote(spec.Path) == "database/sql" }
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		syntax, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err == nil && slices.ContainsFunc(syntax.Imports, isSQL) {
			return true
		}
	}
	return false
}
