package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

// makeReadOnly turns all the pool's connections read-only, as when their server has become a standby. New ones can write.
func makeReadOnly(t *testing.T, db *sql.DB) {
	for range db.Stats().MaxOpenConnections {
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
		_, err = conn.ExecContext(t.Context(), `SET default_transaction_read_only = on`)
		require.NoError(t, err)
	}
}

func TestPublishClearsThePoolOfReadOnlyConnections(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db)
	got := p.listen("c", "a")
	makeReadOnly(t, db)

	var accepted []string
	for _, text := range upTo(20) {
		if err := p.publisher("a").Publish(p.ctx, note{"k", text}); err != nil {
			require.ErrorContains(t, err, "read-only")
		} else {
			accepted = append(accepted, text)
		}
	}
	// One failure clears all but the few connections that the store is using at that moment.
	require.Greater(t, len(accepted), 15)
	require.Less(t, len(accepted), 20)
	p.start().flush()
	require.Equal(t, accepted, got.all())
}

func TestProcessThatOnlyUsesTransactRecoversFromReadOnlyConnections(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db).start()
	counter(t, db)
	makeReadOnly(t, db)
	until(t, "a transaction commits", func() bool { return bus.Transact(p.ctx, db, increment) == nil })
}

func TestReadOnlyConnectionCostsNoAttempt(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p, count := boot(t, db), counter(t, db)
	var calls atomic.Int64
	p.handle("c", tries(1), func(ctx context.Context, _ event) error {
		if calls.Add(1) == 1 {
			makeReadOnly(t, db)
		}
		return bus.Transact(ctx, db, increment)
	}, "a").start()
	p.publish("a", "x")
	p.flush()
	require.Equal(t, []int{1, 0}, []int{count(), p.stats("c").Dead})
}

func TestHandlersOwnMistakesAreNoOutage(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db)
	counter(t, db)
	for name, statement := range map[string]string{
		"read-only": `SET TRANSACTION READ ONLY; UPDATE counter SET n = 1`,
		"protocol":  `DO $$ BEGIN RAISE 'bind message supplies 2 parameters' USING ERRCODE = '08P01'; END $$`,
	} {
		p.handle(name, tries(2), func(ctx context.Context, _ event) error {
			return bus.Transact(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, statement)
				return err
			})
		}, "a")
	}
	p.handle("quotes", tries(2), func(context.Context, event) error { return errors.New("the partner says: database or disk is full") }, "a")
	p.start().publish("a", "x")
	p.flush()
	require.Equal(t, []int{1, 1, 1}, []int{p.stats("read-only").Dead, p.stats("protocol").Dead, p.stats("quotes").Dead})
}

func TestStoreOpenedOnAStandbyWorksAfterPromotion(t *testing.T) {
	t.Parallel()
	pair := testenv.PostgresPair(t)
	boot(t, testenv.OpenPostgres(t, pair.Primary.URL())).stop()
	pair.CatchUp()
	db := testenv.OpenPostgres(t, pair.Standby.URL())
	p := boot(t, db).start()
	require.ErrorContains(t, p.publisher("a").Publish(p.ctx, note{}), "read-only")

	pair.FailOver()
	got := p.listen("c", "a")
	tx, err := db.Begin()
	require.NoError(t, err)
	require.NoError(t, bus.TransactWith(p.ctx, tx, func(ctx context.Context, _ *sql.Tx) error {
		return p.publisher("a").Publish(ctx, note{"k", "x"})
	}))
	p.flush()
	require.Equal(t, []string{"x"}, got.all())
}

func TestResetAllIsNotTakenForARollback(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p, count := boot(t, db), counter(t, db)
	tx, err := db.Begin()
	require.NoError(t, err)
	err = bus.TransactWith(p.ctx, tx, func(ctx context.Context, tx *sql.Tx) error {
		published := errors.Join(increment(ctx, tx), p.publisher("a").Publish(ctx, note{}))
		_, err := tx.ExecContext(ctx, `RESET ALL`)
		return errors.Join(published, err)
	})
	require.ErrorContains(t, err, "reset settings by name")
	require.Zero(t, count())
}

func TestPublishWorksWhileRowsAreBeingRead(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := boot(t, db)
		got, publisher := p.listen("c", "a"), p.publisher("a")
		tx, err := db.Begin()
		require.NoError(t, err)
		require.NoError(t, bus.TransactWith(p.ctx, tx, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, `SAVEPOINT a`)
			require.NoError(t, errors.Join(err, publisher.Publish(ctx, note{"k", "undone"})))
			_, err = tx.ExecContext(ctx, `ROLLBACK TO a`)
			require.NoError(t, err)

			rows, err := tx.QueryContext(ctx, `SELECT 'x' UNION ALL SELECT 'y'`)
			require.NoError(t, err)
			defer rows.Close()
			for rows.Next() {
				var text string
				require.NoError(t, rows.Scan(&text))
				require.NoError(t, publisher.Publish(ctx, note{"k", text}))
			}
			return rows.Err()
		}))
		p.start().flush()
		require.Equal(t, []string{"x", "y"}, got.all())
		require.Equal(t, strings.HasSuffix(t.Name(), "postgres"), p.logged("close the rows"))
	})
}

func TestPgBouncerAtItsConnectionLimitCostsNoAttempt(t *testing.T) {
	t.Parallel()
	const limit = 6
	db := testenv.OpenPostgres(t, testenv.PgBouncer(t, testenv.PostgresURL(t), "max_client_conn = 6")+testenv.ExecMode)
	db.SetMaxOpenConns(0)
	p, count := boot(t, db), counter(t, db)
	refused := make(chan error, 1)
	var calls atomic.Int64
	p.handle("c", tries(1), func(ctx context.Context, _ event) error {
		if calls.Add(1) > 1 {
			return bus.Once(ctx, db, increment)
		}
		for range limit + 1 {
			conn, err := db.Conn(ctx)
			if err != nil {
				refused <- err
				return err
			}
			defer conn.Close()
		}
		return nil
	}, "a").start()
	p.publish("a", "x")
	require.ErrorContains(t, receive(t, refused), "no more connections")
	p.flush()
	require.Equal(t, []int{1, 0}, []int{count(), p.stats("c").Dead})
}

func TestPreparedStatementsBehindPgBouncerNameTheSetting(t *testing.T) {
	t.Parallel()
	// With one server connection, the second client finds the first one's statements there.
	location := testenv.PgBouncer(t, testenv.PostgresURL(t), "default_pool_size = 1")
	boot(t, testenv.OpenPostgres(t, location)).stop()
	_, err := sqlstore.Open(t.Context(), testenv.OpenPostgres(t, location), sqlstore.Options{})
	if err == nil {
		t.Skip("this PgBouncer tracks prepared statements by itself")
	}
	require.ErrorContains(t, err, "default_query_exec_mode=exec")
}

func TestSettingsThatCanLoseCommitsAreWarnedOf(t *testing.T) {
	t.Parallel()
	sqlite := func(settings string) *sql.DB {
		db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "a.db")+"?_pragma=busy_timeout(5000)&"+settings)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, db.Close()) })
		return db
	}
	for db, want := range map[*sql.DB]string{
		sqlite("_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"):    "",
		sqlite("_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)"):  "synchronous=1",
		sqlite("_pragma=journal_mode(MEMORY)&_pragma=synchronous(FULL)"): "journal_mode=memory",
		testenv.Postgres(t): "",
		testenv.OpenPostgres(t, testenv.PostgresURL(t)+"&synchronous_commit=off"): "synchronous_commit is off",
	} {
		log := strings.Join(boot(t, db).log.all(), "")
		require.Contains(t, log, want)
		require.Equal(t, want == "", log == "", log)
	}
}

func sqlitePath(t *testing.T, db *sql.DB) (path string) {
	require.NoError(t, db.QueryRow(`SELECT file FROM pragma_database_list WHERE name = 'main'`).Scan(&path))
	return path
}

func TestEventsGoToTheSQLiteFileThatARestartWillRead(t *testing.T) {
	t.Parallel()
	db := testenv.SQLiteSwapped(t)
	p := boot(t, db.DB)
	p.listen("c", "a")
	db.Backup()()
	publisher := p.publisher("a")
	until(t, "the old file's connections have gone", func() bool { return publisher.Publish(p.ctx, note{}) == nil })

	reopened, err := sql.Open("sqlite", sqlitePath(t, db.DB)+"?_pragma=busy_timeout(5000)")
	require.NoError(t, err)
	defer reopened.Close()
	require.Equal(t, 1, number(t, reopened, `SELECT count(*) FROM plugbus_queue`))
}

func TestRemovedSQLiteFileRefusesEvents(t *testing.T) {
	t.Parallel()
	db := oneConnection(t)
	p := boot(t, db)
	require.NoError(t, os.Remove(sqlitePath(t, db)))
	require.ErrorContains(t, p.publisher("a").Publish(p.ctx, note{}), "removed or replaced")
	err := bus.Transact(p.ctx, db, func(ctx context.Context, _ *sql.Tx) error { return p.publisher("a").Publish(ctx, note{}) })
	require.ErrorContains(t, err, "removed or replaced")
}
