package buspgx_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buspgx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/internal/testenv"
)

// These tests are about code that had its own transactions before it had a bus.

const countAndInsert = `SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; INSERT INTO bookings (text) SELECT pg_backend_pid() + count(*) FROM bookings`

func TestASerializationFailureReachesTheAppsRetryLoop(t *testing.T) {
	bothWays(t, durableStores, func(a *app, transact transactFunc) {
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

// bunError has its code where the error of bun's pgdriver has it, and no method SQLState.
type bunError map[byte]string

func (e bunError) Error() string       { return e['M'] }
func (e bunError) Field(k byte) string { return e[k] }

// bunTx fails its queries with a bunError.
type bunTx struct{ privateTx }

// privateTx is a field that the bus does not unwrap.
type privateTx = bus.Tx

func (t bunTx) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	_, err := t.ExecContext(ctx, query, args...) // pgx would keep the failure for the rows
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return nil, bunError{'C': failure.Code, 'M': failure.Message}
	}
	return t.privateTx.QueryContext(ctx, query, args...)
}

func TestASerializationFailureOfBunsDriverReachesTheAppsRetryLoop(t *testing.T) {
	onStores(t, durableStores, func(a *app) {
		tx, err := a.db.BeginTx(a.ctx, nil)
		require.NoError(a, err)
		defer tx.Rollback() //nolint:errcheck // it has failed
		_, err = tx.ExecContext(a.ctx, countAndInsert)
		require.NoError(a, err)
		a.exec(`BEGIN; ` + countAndInsert + `; COMMIT`)

		err = bus.Join(a.ctx, func(ctx context.Context, within bus.Within) error {
			return within(bunTx{tx}, func() error { return a.booked.Publish(ctx, "x") })
		})
		var failure bunError
		require.ErrorAs(a, err, &failure)
		require.Equal(a, "40001", failure.Field('C'))
	})
}

func TestATransactionWhoseRoleLacksTheStoresTablesIsToldSo(t *testing.T) {
	bothWays(t, durableStores, func(a *app, transact transactFunc) {
		err := transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `SET LOCAL ROLE pg_monitor`) // as for row-level security
			require.NoError(a, err)
			return a.booked.Publish(ctx, "x")
		})
		require.ErrorContains(a, err, "permission denied")
		require.ErrorContains(a, err, "grant")
		require.Empty(a, a.events())
	})
}

// mockTx expects a commit and no statement, as a mock of pgx can.
type mockTx struct{ pgx.Tx }

func (mockTx) Commit(context.Context) error { return nil }

func (mockTx) Exec(context.Context, string, ...any) (pgconn.CommandTag, error) {
	return pgconn.CommandTag{}, errors.New("the statement was not expected")
}

func TestTheFakeJoinsAMockTransaction(t *testing.T) {
	t.Parallel()
	fake := bustest.New(t)
	client, err := fake.Bus().NewClient("bookings", bus.ClientOptions{})
	require.NoError(t, err)
	publisher, err := bus.NewPublisher(client, booked)
	require.NoError(t, err)

	require.NoError(t, buspgx.Join(t.Context(), func(ctx context.Context, within buspgx.Within) error {
		tx := mockTx{}
		if err := within(tx, func() error { return publisher.Publish(ctx, "x") }); err != nil {
			return err
		}
		return tx.Commit(ctx)
	}))
	require.Equal(t, []string{"x"}, bustest.Published(fake, booked))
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

func TestInlineCodeThatJoinsLateKeepsTheOrderOfItsCommits(t *testing.T) {
	onStores(t, allStores, func(a *app) {
		a.exec(`CREATE TABLE counter AS SELECT 0 AS n`)
		book := func(fail error) error {
			tx, err := a.pool.Begin(a.ctx)
			if err != nil {
				return err
			}
			defer tx.Rollback(a.ctx) //nolint:errcheck // fails after the commit
			var n string
			if err := tx.QueryRow(a.ctx, `UPDATE counter SET n = n + 1 RETURNING n::text`).Scan(&n); err != nil {
				return err
			}
			return buspgx.Join(a.ctx, func(ctx context.Context, within buspgx.Within) error {
				if err := within(tx, func() error { return a.book(n, fail)(ctx, tx) }); err != nil {
					return err
				}
				return tx.Commit(ctx)
			})
		}
		const requests, rounds = 3, 15
		var running sync.WaitGroup
		for range requests {
			running.Go(func() {
				for range rounds {
					assert.NoError(a, book(nil))
					assert.ErrorIs(a, book(errBroken), errBroken)
				}
			})
		}
		running.Wait()
		rows := a.rows()
		require.Len(a, rows, requests*rounds)
		require.Equal(a, rows, a.events())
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
