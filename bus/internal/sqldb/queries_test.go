package sqldb

import (
	"database/sql"
	"go/ast"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

// namesInGo returns every constant of type Query in this package and the two stores.
func namesInGo(t *testing.T) map[Query]bool {
	folders := []string{".", "../../sqlstore", "../../natsstore"}
	listed, err := exec.Command("go", append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}"}, folders...)...).Output()
	require.NoError(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(listed)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), "=")
		exports[path] = file
	}
	positions := token.NewFileSet()
	config := types.Config{Importer: importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}

	names := map[Query]bool{}
	for _, folder := range folders {
		paths, err := filepath.Glob(folder + "/*.go")
		require.NoError(t, err)
		var files []*ast.File
		for _, path := range paths {
			if !strings.HasSuffix(path, "_test.go") {
				file, err := parser.ParseFile(positions, path, nil, 0)
				require.NoError(t, err)
				files = append(files, file)
			}
		}
		info := &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
		_, err = config.Check(files[0].Name.Name, positions, files, info)
		require.NoError(t, err)
		for _, each := range info.Types {
			if each.Value != nil && strings.HasSuffix(each.Type.String(), "sqldb.Query") {
				names[Query(constant.StringVal(each.Value))] = true
			}
		}
	}
	return names
}

func TestEveryDialectHasTheQueriesThatGoNamesAndNoOthers(t *testing.T) {
	t.Parallel()
	inGo := namesInGo(t)
	included := map[Query]bool{}
	for _, file := range append(dialectNames(), "common") {
		for _, text := range readQueries(file) {
			for _, match := range regexp.MustCompile(`\{(\w+)`).FindAllStringSubmatch(text, -1) {
				included[Query(match[1])] = true
			}
		}
	}
	for _, name := range dialectNames() {
		d, err := loadDialect(name, "")
		require.NoError(t, err)
		for query := range inGo {
			_, found := d.statements[query]
			assert.True(t, found, "%s lacks %s", name, query)
		}
		for query := range d.statements {
			assert.True(t, inGo[query] || included[query], "nothing uses %s of %s", query, name)
		}
	}
}

func TestEveryQueryPreparesOnItsDatabase(t *testing.T) {
	t.Parallel()
	inGo := namesInGo(t)
	preparable, insert := regexp.MustCompile(`^(SELECT|INSERT|UPDATE|DELETE|WITH) `), regexp.MustCompile(`\((.*)\) VALUES `+slot)
	for name, empty := range map[string]func(testing.TB) *sql.DB{"sqlite": testenv.SQLite, "postgres": testenv.Postgres} {
		t.Run(name, func(t *testing.T) {
			db, err := Open(t.Context(), empty(t), Options{})
			require.NoError(t, err)
			require.Equal(t, name, db.name)
			for query := range inGo {
				text, row := db.statements[query].text, "(NULL)"
				if !preparable.MatchString(text) {
					continue
				}
				if columns := insert.FindStringSubmatch(text); columns != nil {
					row = "(NULL" + strings.Repeat(", NULL", strings.Count(columns[1], ",")) + ")"
				}
				prepared, err := db.Pool.Prepare(strings.ReplaceAll(text, slot, row))
				if assert.NoError(t, err, query) {
					require.NoError(t, prepared.Close())
				}
			}
		})
	}
}

func TestSchemaNameIsNeverInterpreted(t *testing.T) {
	t.Parallel()
	const schema = `{Now}{?}{schema}@1 $9 plugbus_"`
	d, err := loadDialect("postgres", schema)
	require.NoError(t, err)
	text, args, err := Session{DB: &DB{dialect: d}}.prepare("InsertRelay", []any{Values{{1, 2, 3}}})
	require.NoError(t, err)
	require.Equal(t, `INSERT INTO "{Now}{?}{schema}@1 $9 plugbus_""".plugbus_relay (due, message_id, envelope) VALUES ($1,$2,$3)`, text)
	require.Equal(t, []any{1, 2, 3}, args)
}
