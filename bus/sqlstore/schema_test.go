package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

func withSearchPath(t *testing.T, location, path string) *sql.DB {
	return testenv.OpenPostgres(t, location+"&search_path="+url.QueryEscape(path))
}

func TestTransactionMayChangeItsSearchPath(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	execute(t, db, `CREATE SCHEMA acme`, `CREATE TABLE acme.counter (n INTEGER)`, `INSERT INTO acme.counter VALUES (0)`)
	p := boot(t, db)
	asTenant := func(topic string) func(context.Context, *sql.Tx) error {
		publisher := p.publisher(topic)
		return func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, `SET LOCAL search_path = acme`)
			return errors.Join(err, increment(ctx, tx), publisher.Publish(ctx, note{"k", topic}, bus.IdempotencyKey(bus.NewID().String())))
		}
	}
	got := p.listen("last", "b")
	p.handle("c", tries(1), func(ctx context.Context, _ event) error { return bus.Once(ctx, db, asTenant("b")) }, "a").start()

	require.NoError(t, bus.Transact(p.ctx, db, asTenant("a")))
	tx, err := db.Begin()
	require.NoError(t, err)
	require.NoError(t, bus.TransactWith(p.ctx, tx, asTenant("a")))
	p.flush()
	require.Equal(t, []string{"b", "b"}, got.all())
	require.Equal(t, 4, number(t, db, `SELECT n FROM acme.counter`))
}

func TestSearchPathLeftOnAConnectionChangesNothing(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	db.SetMaxOpenConns(1)
	tenant := bootWith(t, db, sqlstore.Options{Schema: "acme"})
	tenantGot := tenant.listen("c", "a")
	p := boot(t, db)
	got := p.listen("c", "a")
	execute(t, db, `SET search_path = acme`)

	p.start().publish("a", "x")
	p.flush()
	tenant.start().flush()
	require.Equal(t, []string{"x"}, got.all())
	require.Empty(t, tenantGot.all())
}

func TestSchemaKeepsTwoAppsApart(t *testing.T) {
	t.Parallel()
	for _, schema := range []string{"staging", "Mixed Case", `a"; DROP TABLE b; --`, "plugbus_$1's", "größe", strings.Repeat("x", 63)} {
		t.Run(schema, func(t *testing.T) {
			t.Parallel()
			db := testenv.Postgres(t)
			first, second := boot(t, db), bootWith(t, db, sqlstore.Options{Schema: schema})
			firstGot, secondGot := first.listen("c", "a"), second.listen("c", "a")
			first.start().publish("a", prefixed("first", 10)...)
			second.start().publish("a", prefixed("second", 10)...)
			first.flush()
			second.flush()
			require.Equal(t, prefixed("first", 10), firstGot.all())
			require.Equal(t, prefixed("second", 10), secondGot.all())
			require.False(t, second.logged("Options.Schema"))
			var tables int
			require.NoError(t, db.QueryRow(`SELECT count(*) FROM pg_tables WHERE schemaname = $1`, schema).Scan(&tables))
			require.Equal(t, number(t, db, `SELECT count(*) FROM pg_tables WHERE schemaname = 'public'`), tables)
		})
	}
}

func TestTablesOutsideTheCurrentSchemaAreUsedWithAWarning(t *testing.T) {
	t.Parallel()
	location := testenv.PostgresURL(t)
	db := testenv.OpenPostgres(t, location)
	execute(t, db, `CREATE SCHEMA staging`)
	first := boot(t, db)
	first.listen("c", "a")
	first.publish("a", "stored in public")
	first.stop()
	require.False(t, first.logged("Options.Schema"))

	second := boot(t, withSearchPath(t, location, "staging,public"))
	got := second.listen("c", "a")
	second.start().flush()
	require.Equal(t, []string{"stored in public"}, got.all())
	require.True(t, second.logged("Options.Schema"))
}

func TestFormat1IsUpgradedInTheSchemaWhereItLies(t *testing.T) {
	t.Parallel()
	location := testenv.PostgresURL(t)
	db := testenv.OpenPostgres(t, location)
	dump, err := os.ReadFile("testdata/format1.postgres.sql")
	require.NoError(t, err)
	execute(t, db, string(dump), `ALTER SCHEMA public RENAME TO old`, `CREATE SCHEMA staging`)

	p := boot(t, withSearchPath(t, location, "staging,old"))
	require.Equal(t, 1, p.stats("c").Dead)
	require.Zero(t, number(t, db, `SELECT count(*) FROM pg_tables WHERE schemaname = 'staging'`))
	require.Zero(t, number(t, db, `SELECT base FROM old.plugbus_locks`), "processes of format 1 may still be using their locks")
}

func TestEmptyTablesOfFormat1KeepTheirLocks(t *testing.T) {
	t.Parallel()
	db := withSearchPath(t, testenv.PostgresURL(t), "app")
	script, err := fs.ReadFile(sqlstore.Migrations(), "postgres/00001_create.sql")
	require.NoError(t, err)
	execute(t, db, `CREATE SCHEMA app`, string(script))
	boot(t, db)
	require.Zero(t, number(t, db, `SELECT base FROM plugbus_locks`), "the process that made them may still be running")
}

func TestUpgradeWaitsForNoOpenTransaction(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	dump, err := os.ReadFile("testdata/format1.postgres.sql")
	require.NoError(t, err)
	execute(t, db, string(dump))
	tx, err := db.Begin()
	require.NoError(t, err)
	defer tx.Rollback() //nolint:errcheck // it only holds locks
	_, err = tx.Exec(`DO $$ DECLARE t name; BEGIN
		FOR t IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP EXECUTE format('LOCK public.%I IN ROW EXCLUSIVE MODE', t); END LOOP;
	END $$`)
	require.NoError(t, err)
	require.Equal(t, 1, boot(t, db).stats("c").Dead)
}

func TestEachSchemaHasLocksOfItsOwn(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	for _, schema := range []string{"public", "other"} {
		bootWith(t, db, sqlstore.Options{Schema: schema}).stop()
	}
	require.Zero(t, number(t, db, `SELECT base FROM public.plugbus_locks`))
	frozen, err := db.Begin()
	require.NoError(t, err)
	defer frozen.Rollback() //nolint:errcheck // it only holds locks
	_, err = frozen.Exec(`SELECT pg_advisory_xact_lock(1886156135, base + n)
		FROM (TABLE public.plugbus_locks UNION TABLE other.plugbus_locks) bases, generate_series(1, 3) n`)
	require.NoError(t, err)

	p := bootWith(t, db, sqlstore.Options{Schema: "mine"})
	got := p.listen("c", "a")
	p.start().publish("a", "x")
	p.flush()
	require.Equal(t, []string{"x"}, got.all())
}

func TestReplicasMakeTheirSchemaTogether(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	var replicas sync.WaitGroup
	for range 4 {
		replicas.Go(func() {
			_, err := sqlstore.Open(t.Context(), db, sqlstore.Options{Schema: "events"})
			assert.NoError(t, err)
		})
	}
	replicas.Wait()
}

func TestOwnToolCanMigrateASchema(t *testing.T) {
	t.Parallel()
	location := testenv.PostgresURL(t)
	db := testenv.OpenPostgres(t, location)
	boot(t, db).stop() // these tables are not the ones asked for
	options := sqlstore.Options{Schema: "events", ManualSchema: true}
	_, err := sqlstore.Open(t.Context(), db, options)
	require.ErrorContains(t, err, `search_path set to "events"`)

	execute(t, db, `CREATE SCHEMA events`)
	tool := withSearchPath(t, location, "events")
	files, err := fs.Glob(sqlstore.Migrations(), "postgres/*")
	require.NoError(t, err)
	for _, file := range files {
		script, err := fs.ReadFile(sqlstore.Migrations(), file)
		require.NoError(t, err)
		execute(t, tool, string(script))
	}
	p := bootWith(t, db, options)
	p.listen("c", "a")
	require.Equal(t, 1, number(t, db, `SELECT count(*) FROM events.plugbus_clients`))
	require.NotZero(t, number(t, db, `SELECT base FROM events.plugbus_locks`))
}

func TestRoleThatOwnsOnlyItsSchemaCanOpenIt(t *testing.T) {
	t.Parallel()
	location := testenv.PostgresURL(t)
	role := "app_" + strings.ReplaceAll(bus.NewID().String(), "-", "")
	execute(t, testenv.OpenPostgres(t, location), `CREATE ROLE `+role+` LOGIN`, `CREATE SCHEMA events AUTHORIZATION `+role)
	db := testenv.OpenPostgres(t, location+"&user="+role)

	_, err := sqlstore.Open(t.Context(), db, sqlstore.Options{Schema: "other"})
	require.ErrorContains(t, err, "permission denied")
	p := bootWith(t, db, sqlstore.Options{Schema: "events"})
	got := p.listen("c", "a")
	p.start().publish("a", "x")
	p.flush()
	require.Equal(t, []string{"x"}, got.all())
}

func TestSchemaThatCannotBeUsedIsRefused(t *testing.T) {
	t.Parallel()
	_, err := sqlstore.Open(t.Context(), testenv.SQLite(t), sqlstore.Options{Schema: "a"})
	require.ErrorContains(t, err, "Schema is for PostgreSQL")
	location := testenv.PostgresURL(t)
	db := withSearchPath(t, location, "nowhere")
	for _, schema := range []string{strings.Repeat("x", 64), "a\x00", "\xff", `"quoted"`, "spaced "} {
		_, err := sqlstore.Open(t.Context(), db, sqlstore.Options{Schema: schema})
		require.ErrorContains(t, err, "option Schema is")
	}
	_, err = sqlstore.Open(t.Context(), db, sqlstore.Options{})
	require.ErrorContains(t, err, "Options.Schema")
}

func TestRoleWithoutRightsIsToldWhatToGrant(t *testing.T) {
	t.Parallel()
	location := testenv.PostgresURL(t)
	owner := testenv.OpenPostgres(t, location)
	role := "app_" + strings.ReplaceAll(bus.NewID().String(), "-", "")
	execute(t, owner, `CREATE ROLE `+role+` LOGIN`, `REVOKE CREATE ON SCHEMA public FROM PUBLIC`)
	db := testenv.OpenPostgres(t, location+"&user="+role)

	_, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
	require.ErrorContains(t, err, "apply sqlstore.Migrations")

	boot(t, owner).stop()
	_, err = sqlstore.Open(t.Context(), db, sqlstore.Options{})
	require.ErrorContains(t, err, "SELECT, INSERT, UPDATE and DELETE")

	execute(t, owner, `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO `+role)
	p := boot(t, db)
	got := p.listen("c", "a")
	p.start().publish("a", "x")
	p.flush()
	require.Equal(t, []string{"x"}, got.all())
}
