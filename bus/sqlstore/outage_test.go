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
