package buspgx_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/buspgx"
	"github.com/plugbus/plugbus/internal/testenv"
)

// These tests are about code that had its own transactions before it had a bus.

func TestASerializationFailureReachesTheAppsRetryLoop(t *testing.T) {
	bothWays(t, durableStores, func(a *app, transact transactFunc) {
		const countAndInsert = `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; INSERT INTO bookings (text) SELECT pg_backend_pid() + count(*) FROM bookings`
		err := transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, countAndInsert)
			require.NoError(a, err)
			a.exec(`BEGIN; ` + countAndInsert + `; COMMIT`) // so the next read in tx fails, and that is the store's
			return a.booked.Publish(ctx, "x")
		})
		var failure *pgconn.PgError
		require.ErrorAs(a, err, &failure)
		require.Equal(a, "40001", failure.Code)
		require.Empty(a, a.events())
	})
}

func TestInlineCodeMayJoinForItsCommitAlone(t *testing.T) {
	onStores(t, allStores, func(a *app) {
		book := func(text string) error {
			tx, err := a.pool.Begin(a.ctx)
			require.NoError(a, err)
			defer tx.Rollback(a.ctx) //nolint:errcheck // fails after the commit
			_, err = tx.Exec(a.ctx, `INSERT INTO bookings (text) VALUES ($1)`, text)
			require.NoError(a, err)
			return buspgx.Join(a.ctx, func(ctx context.Context, within buspgx.Within) error {
				if err := within(tx, func() error { return a.booked.Publish(ctx, text) }); err != nil {
					return err
				}
				return tx.Commit(ctx)
			})
		}
		require.NoError(a, book("x"))
		require.ErrorContains(a, book("x"), "duplicate key") // the constraint is checked at the commit
		a.holds("x")
	})
}

func TestALeftoverRollbackIsNamed(t *testing.T) {
	onStores(t, allStores, func(a *app) {
		err := buspgx.Transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
			defer tx.Rollback(ctx) //nolint:errcheck // as in inline code
			return a.book("x", nil)(ctx, tx)
		})
		require.ErrorIs(a, err, pgx.ErrTxClosed)
		require.ErrorContains(a, err, "must not call Commit or Rollback")
		a.holds()
	})
}

func TestALeftoverCommitFailsOnTheFakeAsOnADurableStore(t *testing.T) {
	onStores(t, append([]string{"Fake"}, durableStores...), func(a *app) {
		err := buspgx.Join(a.ctx, func(ctx context.Context, within buspgx.Within) error {
			tx, err := a.pool.Begin(ctx)
			require.NoError(a, err)
			return within(tx, func() error {
				require.NoError(a, a.book("x", nil)(ctx, tx))
				return tx.Commit(ctx)
			})
		})
		require.ErrorContains(a, err, "must not call Commit or Rollback")
		require.Empty(a, a.events())
	})
}

func TestAnIgnoredStatementErrorIsNamed(t *testing.T) {
	bothWays(t, []string{"PostgreSQL"}, func(a *app, transact transactFunc) {
		err := transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, `SELECT 1/0`)
			return a.booked.Publish(ctx, "x")
		})
		require.ErrorContains(a, err, "an earlier statement of this transaction has failed")
	})
}

func TestAPublishThatWaitsForItsOwnTransactionsConnectionIsExplained(t *testing.T) {
	t.Parallel()
	a := newApp(t, "PostgreSQL", testenv.PostgresURL(t)+"&pool_max_conns=1")
	tx, err := a.pool.Begin(a.ctx)
	require.NoError(t, err)
	defer tx.Rollback(context.Background()) //nolint:errcheck // for a test that fails
	published := make(chan error, 1)
	go func() { published <- a.booked.Publish(a.ctx, "x") }()

	const warning = "Publish needs a second connection"
	a.until("the log says why", func() bool { return a.log.Count(warning) > 0 })
	require.NoError(t, tx.Rollback(a.ctx))
	require.NoError(t, <-published)
	require.Equal(t, 1, a.log.Count(warning))
}

func TestAPoolThatIsClosedBeforeStopIsNamed(t *testing.T) {
	t.Parallel()
	for name, closePool := range map[string]func(*app){
		"pgx":          func(a *app) { a.pool.Close() },
		"database/sql": func(a *app) { require.NoError(a, a.db.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t, "PostgreSQL", testenv.PostgresURL(t))
			closePool(a)
			require.ErrorContains(t, a.booked.Publish(a.ctx, "x"), "only after Bus.Stop")
			require.NoError(t, a.bus.Stop(a.ctx))
			require.Contains(t, a.log.String(), "only after Bus.Stop")
		})
	}
}
