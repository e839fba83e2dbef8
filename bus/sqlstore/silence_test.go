package sqlstore_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// fillPool opens as many connections as the pool allows, and leaves them there.
func fillPool(t *testing.T, db *sql.DB) {
	size := db.Stats().MaxOpenConnections
	db.SetMaxIdleConns(size)
	for range size {
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
	}
}

func TestDeliveryResumesWhenAllPooledConnectionsGoSilent(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"sixteen": 16, "one": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := testenv.PostgresURL(t)
			proxy, direct := testenv.NewProxy(t, url), testenv.OpenPostgres(t, url)
			db, count := testenv.OpenPostgres(t, proxy.URL), counter(t, direct)
			db.SetMaxOpenConns(size) // before the store runs, as a lower limit closes no connection that is in use
			running, run := gate(t)
			silent, fallSilent := gate(t)
			p := boot(t, db).handle("c", tries(1), func(ctx context.Context, _ event) error {
				run()
				<-silent
				return bus.Once(ctx, db, increment)
			}, "a").start()
			other := boot(t, direct)
			other.publish("a", "under way")
			receive(t, running)
			fillPool(t, db)

			proxy.Silence()
			fallSilent()
			began := time.Now()
			other.publish("a", "later")
			until(t, "both are handled", func() bool { return count() == 2 })
			t.Log("handled after", time.Since(began))
			require.Less(t, time.Since(began), 25*time.Second, "it took a step's timeout")
			p.flush()
			require.Zero(t, p.stats("c").Dead)
		})
	}
}

func TestACommitOnASilentConnectionCostsNoAttempt(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresURL(t)
	proxy := testenv.NewProxy(t, url)
	db, silenced := testenv.OpenPostgres(t, proxy.URL), false
	p := boot(t, db).handle("c", tries(1), func(ctx context.Context, _ event) error {
		return bus.Transact(ctx, db, func(context.Context, *sql.Tx) error {
			if !silenced {
				silenced = true
				proxy.Silence()
			}
			return nil
		})
	}, "a")
	p.publish("a", "x")
	p.start()
	other := boot(t, testenv.OpenPostgres(t, url))
	until(t, "it is settled", func() bool { return other.stats("c").Backlog == 0 })
	require.Zero(t, other.stats("c").Dead)
}

func TestAStatementThatWaitsForALockIsNotTakenForSilence(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"sixteen": 16, "one": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := testenv.PostgresURL(t)
			db := testenv.OpenPostgres(t, url)
			p := boot(t, db)
			got := p.listen("c", "a")
			p.start().publish("a", "x")
			p.flush()
			db.SetMaxOpenConns(size)
			execute(t, db, `CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END'`,
				`CREATE TRIGGER wait BEFORE INSERT ON plugbus_queue FOR EACH ROW EXECUTE FUNCTION wait()`)
			holder, err := testenv.OpenPostgres(t, url).Begin()
			require.NoError(t, err)
			_, err = holder.Exec(`SELECT pg_advisory_xact_lock(7)`)
			require.NoError(t, err)
			time.AfterFunc(8*time.Second, func() { _ = holder.Rollback() }) // longer than it takes to find a silent connection

			require.NoError(t, p.Replay(p.ctx, "c", time.Time{}))
			p.flush()
			require.Equal(t, []string{"x", "x"}, got.all())
			require.False(t, p.logged("silent"))
		})
	}
}
