package sqlstore_test

import (
	"context"
	"database/sql"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

func (p *process) untilReady() {
	p.Helper()
	until(p.T, "it is ready", func() bool { return p.Ready(p.ctx) == nil })
}

func (p *process) untilNotReady(because string) {
	p.Helper()
	until(p.T, "it is not ready: "+because, func() bool {
		err := p.Ready(p.ctx)
		return err != nil && strings.Contains(err.Error(), because)
	})
}

func TestReadyWhileAHandlerHasTheOnlyConnection(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		db.SetMaxOpenConns(1)
		entered := make(chan struct{}, 1)
		opened, open := gate(t)
		defer open()
		p := boot(t, db).handle("c", tries(1), func(ctx context.Context, _ event) error {
			return bus.Transact(ctx, db, func(context.Context, *sql.Tx) error {
				entered <- struct{}{}
				<-opened
				return nil
			})
		}, "a").start()
		p.publish("a", "1")
		receive(t, entered)
		for range 3 {
			require.NoError(t, p.Ready(p.ctx))
		}
	})
}

func TestReadyWhileAllConnectionsOfAPgxPoolAreInUse(t *testing.T) {
	t.Parallel()
	pool, err := pgxpool.New(t.Context(), testenv.PostgresURL(t)+"&pool_max_conns=2")
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	db := stdlib.OpenDBFromPool(pool)
	t.Cleanup(func() { _ = db.Close() })
	p := boot(t, db).start()
	p.untilReady()

	for range pool.Config().MaxConns {
		conn, err := pool.Acquire(p.ctx)
		require.NoError(t, err)
		defer conn.Release()
	}
	require.NoError(t, p.Ready(p.ctx))
}

func TestReadyFollowsAStandbyThroughPromotionCrashAndRestart(t *testing.T) {
	t.Parallel()
	pair := testenv.PostgresPair(t)
	boot(t, testenv.OpenPostgres(t, pair.Primary.URL())).stop()
	pair.CatchUp()
	p := boot(t, testenv.OpenPostgres(t, pair.Standby.URL())).start()
	require.Error(t, p.Ready(p.ctx))
	p.untilNotReady("read-only")

	pair.FailOver()
	p.untilReady()
	require.NoError(t, pair.Standby.Crash())
	require.Error(t, p.Ready(p.ctx))
	require.NoError(t, pair.Standby.Start())
	p.untilReady()
}

func TestNotReadyWhileTheDiskIsFull(t *testing.T) {
	t.Parallel()
	db := oneConnection(t)
	p := boot(t, db)
	p.handle("c", tries(1), func(ctx context.Context, _ event) error {
		return p.publisher("b").Publish(ctx, note{"k", strings.Repeat("x", 200_000)})
	}, "a").publish("a", "1")
	execute(t, db, `PRAGMA max_page_count = `+strconv.Itoa(number(t, db, `PRAGMA page_count`)))
	p.start().untilNotReady("disk is full")

	execute(t, db, `PRAGMA max_page_count = 1000000`)
	p.untilReady()
}

// muffledConn sends nothing while its lock is taken, so its server seems to hang.
type muffledConn struct {
	net.Conn
	silence *sync.RWMutex
}

func (c muffledConn) Write(data []byte) (int, error) {
	c.silence.RLock()
	c.silence.RUnlock() //nolint:staticcheck // it only waits for the lock
	return c.Conn.Write(data)
}

// muffledPostgres returns a database that hangs while the lock is taken.
func muffledPostgres(t *testing.T) (*sql.DB, *sync.RWMutex) {
	config, err := pgx.ParseConfig(testenv.PostgresURL(t))
	require.NoError(t, err)
	silence := new(sync.RWMutex)
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return muffledConn{conn, silence}, err
	}
	db := stdlib.OpenDB(*config)
	t.Cleanup(func() { _ = db.Close() })
	return db, silence
}

func TestReadyDoesNotWaitForADatabaseThatHangs(t *testing.T) {
	t.Parallel()
	// The store's own work soon takes up the small pool, which then looks merely busy.
	for because, pool := range map[string]int{"does not answer": 20, "no connection to the database has been free": 1} {
		t.Run(because, func(t *testing.T) {
			t.Parallel()
			db, silence := muffledPostgres(t)
			db.SetMaxOpenConns(pool)
			p := boot(t, db).start()
			p.untilReady()

			silence.Lock()
			answer := sync.OnceFunc(silence.Unlock)
			defer answer()
			until(t, "the store waits for the database", func() bool { return db.Stats().InUse > 0 })
			p.untilNotReady(because)
			answer()
			p.untilReady()
		})
	}
}

func TestStaysNotReadyWhenADatabaseThatHangsUsesUpThePool(t *testing.T) {
	t.Parallel()
	db, silence := muffledPostgres(t)
	p := boot(t, db).start()
	db.SetMaxIdleConns(0) // so that the check has to connect

	silence.Lock()
	defer silence.Unlock()
	require.ErrorContains(t, p.Ready(p.ctx), "does not answer")
	db.SetMaxOpenConns(1)
	require.Error(t, p.Ready(p.ctx))
}
