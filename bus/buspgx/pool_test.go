package buspgx_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buspgx"
	"github.com/plugbus/plugbus/bus/internal/conformance"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestAStoreOnPgxsPoolConforms(t *testing.T) {
	t.Parallel()
	conformance.Run(t, conformance.Subject{Durable: true, New: func(t *testing.T) conformance.Backend {
		db := stdlib.OpenDBFromPool(openPool(t, testenv.PostgresURL(t)))
		t.Cleanup(func() { _ = db.Close() })
		return conformance.Backend{DB: db, Open: func(t *testing.T) bus.Store {
			store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
			require.NoError(t, err)
			return store
		}}
	}})
}

func TestOnceWorksOnOneConnectionAndBehindPgBouncer(t *testing.T) {
	t.Parallel()
	urls := map[string]func(*testing.T) string{
		"OneConnection": func(t *testing.T) string { return testenv.PostgresURL(t) + "&pool_max_conns=1" },
		"PgBouncer": func(t *testing.T) string {
			return testenv.PgBouncer(t, testenv.PostgresURL(t), "server_round_robin = 1") + testenv.ExecMode
		},
	}
	for name, url := range urls {
		for _, store := range durableStores {
			t.Run(name+"/"+store, func(t *testing.T) {
				t.Parallel()
				a := newApp(t, store, url(t))
				a.handleOne(2, func(ctx context.Context, _ bus.Event[string]) error {
					return errors.Join(buspgx.Once(ctx, a.pool, a.book("once", nil)), errBroken)
				})
				require.NoError(a, joined(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
					return errors.Join(a.book("joined", nil)(ctx, tx), a.booked.Publish(ctx, "keyed", bus.IdempotencyKey("k")))
				}))
				require.Equal(a, []string{"once", "joined", "keyed"}, a.events())
			})
		}
	}
}

func TestReadOnlyConnectionsCostNoAttempt(t *testing.T) {
	t.Parallel()
	for _, store := range durableStores {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			a := newApp(t, store, testenv.PostgresURL(t)+"&pool_max_conns=8")
			var calls atomic.Int64
			stats := a.handleOne(1, func(ctx context.Context, _ bus.Event[string]) error {
				if calls.Add(1) == 1 {
					makeReadOnly(a)
				}
				return buspgx.Once(ctx, a.pool, a.book("x", nil))
			})
			require.Zero(a, stats.Dead)
			a.holds("x")
		})
	}
}

func TestAnAppThatOnlyPublishesRecoversFromReadOnlyConnections(t *testing.T) {
	onStores(t, durableStores, func(a *app) {
		makeReadOnly(a)
		a.until("a transaction commits", func() bool { return buspgx.Transact(a.ctx, a.pool, a.book("x", nil)) == nil })
		a.holds("x")
	})
}

// makeReadOnly fills the pool with connections that cannot write, as a failover leaves them. New ones can.
func makeReadOnly(a *app) {
	for range a.pool.Config().MaxConns {
		conn, err := a.pool.Acquire(a.ctx)
		require.NoError(a, err)
		defer conn.Release()
		_, err = conn.Exec(a.ctx, `SET default_transaction_read_only = on`)
		require.NoError(a, err)
	}
}

func TestOnceHoldsThroughAFailoverToAStandbyThatIsBehind(t *testing.T) {
	t.Parallel()
	pair := testenv.PostgresPair(t)
	a := newApp(t, "PostgreSQL", pair.URL())
	var calls atomic.Int64
	stats := a.handleOne(1, func(ctx context.Context, _ bus.Event[string]) error {
		first := calls.Add(1) == 1
		if first {
			pair.FallBehind()
		}
		err := buspgx.Once(ctx, a.pool, a.book("once", nil))
		if first {
			pair.FailOver() // loses that commit
			return errors.Join(err, buspgx.Transact(ctx, a.pool, a.book("from the attempt before the failover", nil)))
		}
		return err
	})
	require.Zero(a, stats.Dead)
	require.Equal(a, []string{"once"}, a.rows())
}
