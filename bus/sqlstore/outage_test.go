package sqlstore_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestOutageFailsPublishersCostsNoAttemptsAndHeals(t *testing.T) {
	t.Parallel()
	cluster := testenv.PostgresCluster(t)
	db := testenv.OpenPostgres(t, cluster.URL())
	p, count := boot(t, db), counter(t, db)
	entered := make(chan struct{}, 1)
	down, crashed := gate(t)
	p.handle("c", tries(1), func(ctx context.Context, _ event) error {
		return bus.Once(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
			select {
			case entered <- struct{}{}:
			default:
			}
			<-down
			return increment(ctx, tx)
		})
	}, "a").start()
	p.publish("a", upTo(5)...)
	receive(t, entered)

	require.NoError(t, cluster.Crash())
	crashed()
	require.Error(t, p.publisher("a").Publish(p.ctx, note{}))
	until(t, "the failures are logged", func() bool { return p.logged("attempt not recorded") && p.logged("keeps trying") })
	require.NoError(t, cluster.Start())

	p.flush()
	until(t, "publishing works", func() bool { return p.publisher("a").Publish(p.ctx, note{}) == nil })
	p.flush()
	require.Equal(t, 6, count())
	require.Zero(t, p.stats("c").Dead)
}

func TestOnlyTheDatabasesFailuresAreFree(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	var calls list
	p := boot(t, db).handle("c", tries(1), func(ctx context.Context, e event) error {
		_ = calls.record(ctx, e)
		switch len(calls.all()) {
		case 1:
			_, err := db.ExecContext(ctx, `SELECT pg_terminate_backend(pg_backend_pid())`)
			return err
		case 2:
			return nil
		}
		return &net.OpError{Op: "dial", Err: errors.New("the mail server is down")}
	}, "a").start()
	p.publish("a", "cut off", "mail")
	p.flush()
	require.Equal(t, []string{"cut off", "cut off", "mail"}, calls.all())
	require.Equal(t, 1, p.stats("c").Dead)
}

func TestHandlerThatRuinsItsOwnConnectionUsesUpItsAttempts(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db).handle("closed", tries(2), func(ctx context.Context, _ event) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		return errors.Join(conn.Close(), conn.PingContext(ctx))
	}, "a").handle("slow", tries(2), func(ctx context.Context, _ event) error {
		return bus.Transact(ctx, db, func(ctx context.Context, _ *sql.Tx) error {
			return bus.Once(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
				ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
				defer cancel()
				_, err := tx.ExecContext(ctx, `SELECT pg_sleep(60)`) // pgx ends it by closing the connection
				return err
			})
		})
	}, "a").start()
	p.publish("a", "x")
	p.flush()
	require.Equal(t, []int{1, 1}, []int{p.stats("closed").Dead, p.stats("slow").Dead})
}

func TestFullDiskLosesNothingThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	db := oneConnection(t)
	p := boot(t, db)
	execute(t, db, `CREATE TABLE copies (text TEXT)`)
	p.handle("c", tries(1), func(ctx context.Context, e event) error {
		return bus.Once(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO copies VALUES (?)`, e.Payload.Text)
			return err
		})
	}, "a")
	execute(t, db, `PRAGMA max_page_count = `+strconv.Itoa(number(t, db, `PRAGMA page_count`)+60))
	accepted := 0
	for ; ; accepted++ {
		if err := p.publisher("a").Publish(p.ctx, note{"k", strings.Repeat("x", 20_000)}); err != nil {
			require.ErrorContains(t, err, "disk is full")
			break
		}
	}
	require.Positive(t, accepted)

	p.start()
	until(t, "a handler meets the full disk", func() bool { return p.logged("attempt not recorded") })
	require.Positive(t, p.stats("c").Backlog)
	execute(t, db, `PRAGMA max_page_count = 1000000`)
	p.flush()
	require.Equal(t, accepted, number(t, db, `SELECT count(*) FROM copies`))
	require.Zero(t, p.stats("c").Dead)
}

func TestDeliveryResumesInANewClusterAfterDumpAndRestore(t *testing.T) {
	t.Parallel()
	url, fresh := testenv.PostgresURL(t), testenv.PostgresCluster(t)
	before := boot(t, testenv.OpenPostgres(t, url))
	before.listen("c", "a")
	before.start().publish("a", "handled")
	before.flush()
	require.NoError(t, before.Pause(before.ctx, "c"))
	before.publish("a", "1", "2")
	before.stop()

	dump, err := exec.Command(fresh.Program("pg_dump"), url).Output()
	require.NoError(t, err)
	restore := exec.Command(fresh.Program("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--single-transaction", "--file=-", fresh.URL())
	restore.Stdin = bytes.NewReader(dump)
	output, err := restore.CombinedOutput()
	require.NoError(t, err, "%s", output)

	p := boot(t, testenv.OpenPostgres(t, fresh.URL()))
	got := p.listen("c", "a")
	p.start().publish("a", "3")
	require.NoError(t, p.Resume(p.ctx, "c"))
	p.flush()
	require.Equal(t, []string{"1", "2", "3"}, got.all())
}

func TestAnotherDatabasesOutageUsesUpTheAttempts(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		postgres, sqlite := testenv.Postgres(t), oneConnection(t)
		execute(t, sqlite, `CREATE TABLE files (content BLOB)`, `PRAGMA max_page_count = 10`)
		failures := map[string]error{}
		_, failures["full"] = sqlite.Exec(`INSERT INTO files VALUES (zeroblob(1000000))`)
		for _, code := range []string{"53300", "53100", "57P01", "57P03", "08006", "25006"} {
			_, failures[code] = postgres.Exec(`DO $$ BEGIN RAISE 'down' USING ERRCODE = '` + code + `'; END $$`)
		}
		p := boot(t, db)
		var calls list
		for name, failure := range failures {
			p.handle(name, tries(2), func(ctx context.Context, e event) error {
				calls.add(name)
				if e.Payload.Text == "permanent" {
					return bus.Permanent(failure)
				}
				return bus.Once(ctx, db, func(context.Context, *sql.Tx) error { return failure })
			}, "a")
		}
		p.start().publish("a", "retried", "permanent")
		p.flush()
		require.Len(t, calls.all(), 3*len(failures))
	})
}

func TestATransactionThatAnotherDatabaseEndsUsesUpTheAttempts(t *testing.T) {
	t.Parallel()
	other := testenv.Postgres(t)
	p := boot(t, testenv.Postgres(t)).handle("c", tries(2), func(ctx context.Context, _ event) error {
		return bus.Transact(ctx, other, func(ctx context.Context, tx *sql.Tx) error {
			_, _ = tx.ExecContext(ctx, `SELECT pg_terminate_backend(pg_backend_pid())`) // the commit finds out
			return nil
		})
	}, "a").start()
	p.publish("a", "x")
	p.flush()
	require.Equal(t, 1, p.stats("c").Dead)
}

func TestTheStoresServerOutOfConnectionsCostsNoAttempt(t *testing.T) {
	t.Parallel()
	cluster := testenv.PostgresCluster(t)
	admin := testenv.OpenPostgres(t, cluster.URL())
	execute(t, admin, `CREATE ROLE app LOGIN CONNECTION LIMIT 5`, `GRANT ALL ON SCHEMA public TO app`)
	db := testenv.OpenPostgres(t, strings.Replace(cluster.URL(), "postgres@", "app@", 1))
	var calls list
	p := boot(t, db).handle("c", tries(1), func(ctx context.Context, e event) error {
		_ = calls.record(ctx, e)
		for len(calls.all()) == 1 {
			conn, err := db.Conn(ctx)
			if err != nil {
				return err
			}
			defer conn.Close()
		}
		return nil
	}, "a").start()
	p.publish("a", "x")
	until(t, "it comes again", func() bool { return len(calls.all()) == 2 })
	require.True(t, p.logged("53300"))
}
