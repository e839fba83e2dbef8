package sqldb_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
	"github.com/plugbus/plugbus/internal/testenv"
)

func onBoth(t *testing.T, test func(t *testing.T, dialect string, empty func(testing.TB) *sql.DB)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(t, "sqlite", testenv.SQLite) })
	t.Run("postgres", func(t *testing.T) { test(t, "postgres", testenv.Postgres) })
}

func open(t *testing.T, pool *sql.DB) *sqldb.DB {
	db, err := sqldb.Open(t.Context(), pool, sqldb.Options{})
	require.NoError(t, err)
	return db
}

func TestFourReplicasStartOnAnEmptyDatabase(t *testing.T) {
	onBoth(t, func(t *testing.T, _ string, empty func(testing.TB) *sql.DB) {
		pool := empty(t)
		require.NoError(t, pool.Ping())
		var replicas sync.WaitGroup
		for range 4 {
			replicas.Go(func() {
				_, err := sqldb.Open(t.Context(), pool, sqldb.Options{})
				assert.NoError(t, err)
			})
		}
		replicas.Wait()
	})
}

func TestNewerSchemaIsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, _ string, empty func(testing.TB) *sql.DB) {
		pool := open(t, empty(t)).Pool
		_, err := pool.Exec(`INSERT INTO plugbus_schema (version) VALUES (99)`)
		require.NoError(t, err)
		_, err = sqldb.Open(t.Context(), pool, sqldb.Options{})
		require.ErrorContains(t, err, "format 99")
	})
}

func TestFailedMigrationGivesItsCause(t *testing.T) {
	onBoth(t, func(t *testing.T, _ string, empty func(testing.TB) *sql.DB) {
		pool := empty(t)
		_, err := pool.Exec(`CREATE TABLE plugbus_queue (n INTEGER)`)
		require.NoError(t, err)
		_, err = sqldb.Open(t.Context(), pool, sqldb.Options{})
		require.ErrorContains(t, err, "already exists")
	})
}

func TestManualSchemaIsPlainSQL(t *testing.T) {
	onBoth(t, func(t *testing.T, dialect string, empty func(testing.TB) *sql.DB) {
		pool := empty(t)
		files, err := fs.Glob(sqldb.Migrations(), dialect+"/*")
		require.NoError(t, err)
		for i, file := range files {
			_, err := sqldb.Open(t.Context(), pool, sqldb.Options{ManualSchema: true})
			require.ErrorContains(t, err, fmt.Sprint("sqlstore.Migrations from number ", i+1))
			script, err := fs.ReadFile(sqldb.Migrations(), file)
			require.NoError(t, err)
			_, err = pool.Exec(string(script))
			require.NoError(t, err)
		}
		_, err = sqldb.Open(t.Context(), pool, sqldb.Options{ManualSchema: true})
		require.NoError(t, err)
	})
}

func TestCheckTellsDatabasesApartAndLeavesTheTransactionUsable(t *testing.T) {
	onBoth(t, func(t *testing.T, _ string, empty func(testing.TB) *sql.DB) {
		db := open(t, empty(t))
		for pool, want := range map[*sql.DB]error{
			db.Pool: nil, empty(t): sqldb.ErrOtherDatabase, open(t, empty(t)).Pool: sqldb.ErrOtherDatabase,
		} {
			tx, err := pool.Begin()
			require.NoError(t, err)
			assert.Equal(t, want, db.Check(t.Context(), &driver.UnitOfWork{Tx: driver.NewSQLTx(tx)}))
			require.NoError(t, tx.Commit())
		}
	})
}

// noQuotedNames is a transaction that, like MySQL's, does not know names in double quotes.
type noQuotedNames struct{ *sql.Tx }

func (tx noQuotedNames) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if strings.Contains(query, `"`) {
		return nil, errors.New("you have an error in your SQL syntax")
	}
	return tx.Tx.ExecContext(ctx, query, args...)
}

func TestCheckTakesMySQLForAnotherDatabase(t *testing.T) {
	onBoth(t, func(t *testing.T, _ string, empty func(testing.TB) *sql.DB) {
		tx, err := testenv.SQLite(t).Begin()
		require.NoError(t, err)
		work := &driver.UnitOfWork{Tx: driver.NewSQLTx(noQuotedNames{tx})}
		assert.Equal(t, sqldb.ErrOtherDatabase, open(t, empty(t)).Check(t.Context(), work))
		require.NoError(t, tx.Commit())
	})
}

func TestKeysAndMarksLastUntilTheyArePruned(t *testing.T) {
	onBoth(t, func(t *testing.T, _ string, empty func(testing.TB) *sql.DB) {
		db := open(t, empty(t))
		s := db.OnPool(t.Context())
		first, second := fullEvent(), fullEvent()
		require.NoError(t, s.ClaimKeys([]*driver.Event{first, second}))
		require.Equal(t, []bool{false, true}, []bool{first.Repeat, second.Repeat})
		require.NoError(t, db.PruneKeys(t.Context()))
		require.True(t, s.KeyTaken(first))
		_, err := db.Pool.Exec(`UPDATE plugbus_keys SET expires_at = 1`)
		require.NoError(t, err)
		require.NoError(t, s.ClaimKeys([]*driver.Event{second}))
		require.False(t, second.Repeat)

		for _, step := range []struct {
			prune time.Duration
			first bool
		}{{-time.Hour, true}, {-time.Hour, false}, {time.Hour, true}} {
			require.NoError(t, db.PruneOnce(t.Context(), time.Now().Add(step.prune)))
			added, err := s.Count("MarkOnce", first.ID[:], "shipping", time.Now().UnixMicro(), 1)
			require.NoError(t, err)
			require.Equal(t, step.first, added == 1)
		}
	})
}

func TestSQLiteThatCannotShareConnectionsIsRefused(t *testing.T) {
	for source, want := range map[string]string{":memory:": "no file", filepath.Join(t.TempDir(), "a.db"): "no busy timeout"} {
		pool, err := sql.Open("sqlite", source)
		require.NoError(t, err)
		_, err = sqldb.Open(t.Context(), pool, sqldb.Options{})
		require.ErrorContains(t, err, want)
		pool.SetMaxOpenConns(1)
		open(t, pool)
		require.NoError(t, pool.Close())
	}
}

func TestFailedDoFailsItsTransaction(t *testing.T) {
	onBoth(t, func(t *testing.T, _ string, empty func(testing.TB) *sql.DB) {
		db := open(t, empty(t))
		var later error
		err := db.Write(t.Context(), func(tx sqldb.Session) error {
			assert.Equal(t, 1, tx.Do("Subscribe", 1, "a"))
			assert.Zero(t, tx.Do("Subscribe", 1, nil))
			assert.Zero(t, tx.Do("Subscribe", 1, "b"))
			_, later = tx.Bool("AnyEvents")
			return nil
		})
		require.ErrorContains(t, err, "constraint")
		require.Equal(t, err, later)
		var stored int
		require.NoError(t, db.Pool.QueryRow(`SELECT count(*) FROM plugbus_subscriptions`).Scan(&stored))
		require.Zero(t, stored)
	})
}
