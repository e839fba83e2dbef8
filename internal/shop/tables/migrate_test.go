package tables_test

import (
	"database/sql"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/plugbus/plugbus/internal/shop/database"
	"github.com/plugbus/plugbus/internal/shop/tables"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestReplicasThatStartTogetherRunEachMigrationOnce(t *testing.T) {
	for name, location := range map[string]func(testing.TB) string{
		"SQLite":     func(t testing.TB) string { return filepath.Join(t.TempDir(), "shop.db") },
		"PostgreSQL": testenv.PostgresURL,
		"PgBouncer": func(t testing.TB) string {
			// A lock that outlasts its transaction makes the next replica wait, and so fail.
			location := testenv.PostgresURL(t)
			_, err := testenv.OpenPostgres(t, location).Exec(`DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET lock_timeout = 30000', current_database()); END $$`)
			require.NoError(t, err)
			return testenv.PgBouncer(t, location, "server_round_robin = 1", "default_pool_size = 3") + testenv.ExecMode
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			location := location(t)
			files := fstest.MapFS{}
			var replicas [6]*sql.DB
			for file, statements := range []string{
				"CREATE TABLE counter (n BIGINT);\nINSERT INTO counter VALUES (0);",
				"UPDATE counter SET n = n + 1;",
			} {
				files["migrations/"+string(rune('1'+file))+"_step.sql"] = &fstest.MapFile{Data: []byte("-- +goose Up\n" + statements)}
				var starts errgroup.Group
				for i := range replicas {
					starts.Go(func() error {
						db, closeDB, err := database.Open(t.Context(), location)
						if err != nil {
							return err
						}
						t.Cleanup(func() { require.NoError(t, closeDB()) })
						replicas[i] = db
						return tables.Migrate(db, "counter", files)
					})
				}
				require.NoError(t, starts.Wait())
			}

			counts, err := tables.Select(t.Context(), replicas[0], func(n *int) []any { return []any{n} }, "SELECT n FROM counter")
			require.NoError(t, err)
			require.Equal(t, []int{1}, counts)
		})
	}
}

func TestBrokenMigrationNamesTheModuleAndLeavesNothing(t *testing.T) {
	for name, empty := range map[string]func(testing.TB) *sql.DB{"SQLite": testenv.SQLite, "PostgreSQL": testenv.Postgres} {
		t.Run(name, func(t *testing.T) {
			db := empty(t)
			db.SetMaxOpenConns(1)
			file := &fstest.MapFile{Data: []byte("-- +goose Up\nCREATE TABLE a (n BIGINT);\nNONSENSE;")}
			files := fstest.MapFS{"migrations/1_a.sql": file}

			require.ErrorContains(t, tables.Migrate(db, "referrals", files), "the tables of referrals")

			file.Data = []byte("-- +goose Up\nCREATE TABLE a (n BIGINT);")
			require.NoError(t, tables.Migrate(db, "referrals", files))
		})
	}
}
