package buspgx_test

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buspgx"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestOnlyACommitReleasesEvents(t *testing.T) {
	bothWays(t, allStores, func(a *app, transact transactFunc) {
		require.NoError(a, transact(a.ctx, a.pool, a.book("committed", nil)))
		require.ErrorIs(a, transact(a.ctx, a.pool, a.book("failed", errBroken)), errBroken)
		require.ErrorContains(a, transact(a.ctx, a.pool, a.book("committed", nil)), "duplicate key", "the commit fails")
		require.Panics(a, func() {
			_ = transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error { panic(a.book("panicked", errBroken)(ctx, tx)) })
		})
		require.Error(a, transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
			defer tx.Exec(ctx, `SELECT 1/0`) //nolint:errcheck // the app overlooks this error
			return a.book("spoilt", nil)(ctx, tx)
		}))
		request, cancel := context.WithCancel(a.ctx)
		require.ErrorIs(a, transact(request, a.pool, func(ctx context.Context, tx pgx.Tx) error {
			defer cancel()
			return a.book("cancelled", nil)(ctx, tx)
		}), context.Canceled)
		a.holds("committed")
	})
}

func TestARequestThatEndsDuringTheCommitLosesNoEvent(t *testing.T) {
	bothWays(t, []string{"Memory"}, func(a *app, transact transactFunc) {
		// The commit waits for the test's lock.
		a.exec(`CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
			CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON bookings INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait()`)
		request, cancel := context.WithCancel(a.ctx)
		var booking errgroup.Group
		require.NoError(a, pgx.BeginFunc(a.ctx, a.pool, func(tx pgx.Tx) error {
			_, err := tx.Exec(a.ctx, `SELECT pg_advisory_xact_lock(7)`)
			require.NoError(a, err)
			booking.Go(func() error { return transact(request, a.pool, a.book("x", nil)) })
			a.until("the commit waits", func() (waits bool) {
				require.NoError(a, tx.QueryRow(a.ctx, `SELECT count(*) > 0 FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))`).Scan(&waits))
				return waits
			})
			cancel()
			_, err = tx.Exec(a.ctx, `SELECT pg_sleep(0.1)`) // time in which a wrong commit would be cut off
			return err
		}))
		require.NoError(a, booking.Wait())
		a.holds("x")
	})
}

func TestTransactionsThatConflictReleaseInCommitOrder(t *testing.T) {
	bothWays(t, []string{"Memory", "PostgreSQL", "JetStream"}, func(a *app, transact transactFunc) {
		var writers errgroup.Group
		writers.SetLimit(3)
		for i := range 60 {
			writers.Go(func() error {
				return transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
					// The event comes before the lock, so the order of the Publish calls is not that of the commits.
					text := strconv.Itoa(i)
					if err := a.booked.Publish(ctx, text); err != nil {
						return err
					}
					_, err := tx.Exec(ctx, `LOCK bookings; INSERT INTO bookings (text) VALUES ('`+text+`')`)
					return err
				})
			})
		}
		require.NoError(a, writers.Wait())
		a.holds(a.rows()...)
	})
}

func TestEveryKindOfNestingIsASavepoint(t *testing.T) {
	onStores(t, allStores, func(a *app) {
		ways := map[string]func(context.Context, pgx.Tx, work) error{
			"Transact": func(ctx context.Context, _ pgx.Tx, fn work) error { return buspgx.Transact(ctx, a.pool, fn) },
			"Begin": func(ctx context.Context, tx pgx.Tx, fn work) error {
				return pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return fn(ctx, tx) })
			},
			"Join": joinedOn[pgx.Tx],
		}
		var want []string
		for name, nest := range ways {
			want = append(want, name+" before", name+" kept", name+" after")
			require.NoError(a, buspgx.Transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
				require.NoError(a, a.book(name+" before", nil)(ctx, tx))
				require.ErrorIs(a, nest(ctx, tx, a.book("undone", errBroken)), errBroken)
				require.NoError(a, nest(ctx, tx, a.book(name+" kept", nil)))
				require.ErrorIs(a, nest(ctx, tx, func(ctx context.Context, tx pgx.Tx) error {
					return errors.Join(nest(ctx, tx, a.book("undone with its parent", nil)), errBroken)
				}), errBroken)
				return a.book(name+" after", nil)(ctx, tx)
			}))
		}
		a.holds(want...)
	})
}

func TestANestedJoinWhoseContextEndsLeavesNeitherRowNorEvent(t *testing.T) {
	bothWays(t, allStores, func(a *app, transact transactFunc) {
		require.NoError(a, transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
			step, cancel := context.WithCancel(ctx)
			require.ErrorIs(a, joinedOn(step, tx, func(ctx context.Context, tx pgx.Tx) error {
				err := a.book("too slow", nil)(ctx, tx)
				cancel()
				<-ctx.Done()
				return err
			}), context.Canceled)
			return a.book("outer", nil)(ctx, tx)
		}))
		a.holds("outer")
	})
}

func TestASavepointOfATransactionThatIsNotJoinedIsRefused(t *testing.T) {
	onStores(t, allStores, func(a *app) {
		nest := func(tx pgx.Tx) error { return joinedOn(a.ctx, tx, a.book("x", nil)) }
		require.ErrorContains(a, pgx.BeginFunc(a.ctx, a.pool, nest), "outermost transaction")
		require.ErrorContains(a, buspgx.Transact(a.ctx, a.pool, func(_ context.Context, tx pgx.Tx) error { return nest(tx) }), "outermost transaction")
		a.holds()
	})
}

func TestADurableStoreFollowsSavepointsInAJoinedTransaction(t *testing.T) {
	onStores(t, durableStores, func(a *app) {
		require.NoError(a, joined(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
			require.NoError(a, a.book("kept", nil)(ctx, tx))
			require.ErrorIs(a, pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return a.book("undone", errBroken)(ctx, tx) }), errBroken)
			return nil
		}))
		a.holds("kept")
	})
}

func TestOnceSkipsOnlyCommittedWorkOfEitherLibrary(t *testing.T) {
	onStores(t, allStores, func(a *app) {
		stats := a.handleOne(5, func(ctx context.Context, e bus.Event[string]) error {
			switch e.Attempt {
			case 1:
				return buspgx.Once(ctx, a.pool, a.book("rolled back", errBroken))
			case 2:
				return errors.Join(buspgx.Once(ctx, a.pool, a.book("once", nil)), errBroken)
			case 3:
				return errors.Join(buspgx.Once(ctx, a.pool, a.book("again", nil)), errBroken)
			case 4:
				return errors.Join(errBroken, joined(ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
					if first, err := bus.MarkOnce(ctx); !first {
						return err
					}
					return a.book("again in Join", nil)(ctx, tx)
				}))
			}
			return bus.Once(ctx, a.db, func(ctx context.Context, _ *sql.Tx) error { return a.booked.Publish(ctx, "again on database/sql") })
		})
		require.EqualValues(a, 1, stats.Handled)
		a.holds("once")
	})
}

func TestPublishWorksWhileRowsAreOpen(t *testing.T) {
	bothWays(t, allStores, func(a *app, transact transactFunc) {
		book := func(ctx context.Context, tx pgx.Tx, texts ...string) error {
			rows, _ := tx.Query(ctx, `INSERT INTO bookings (text) SELECT unnest($1::text[]) RETURNING text`, texts) // ForEachRow returns its error
			var text string
			_, err := pgx.ForEachRow(rows, []any{&text}, func() error { return a.booked.Publish(ctx, text) })
			return err
		}
		require.NoError(a, transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error { return book(ctx, tx, "1", "2") }))
		a.handleOne(1, func(ctx context.Context, _ bus.Event[string]) error {
			return transact(ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
				_, err := bus.MarkOnce(ctx)
				return errors.Join(err, book(ctx, tx, "3", "4"), a.book("5", nil)(ctx, tx), book(ctx, tx, "6", "7"))
			})
		})
		a.holds("1", "2", "3", "4", "5", "6", "7")
	})
}

func TestAFullBacklogAdmitsARepeatWithoutUsingTheTransaction(t *testing.T) {
	bothWays(t, durableStores, func(a *app, transact transactFunc) {
		client, err := a.bus.NewClient("small", bus.ClientOptions{MaxBacklog: 1})
		require.NoError(a, err)
		_, err = bus.Subscribe(a.ctx, client, booked, func(context.Context, bus.Event[string]) error { return nil })
		require.NoError(a, err)
		require.NoError(a, a.bus.Pause(a.ctx, "small"))
		require.NoError(a, a.booked.Publish(a.ctx, "x", bus.IdempotencyKey("0")))

		var results []error
		require.NoError(a, transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, `SELECT generate_series(0, 1)::text`) // ForEachRow returns its error
			var key string
			_, err := pgx.ForEachRow(rows, []any{&key}, func() error {
				results = append(results, a.booked.Publish(ctx, "x", bus.IdempotencyKey(key)))
				return nil
			})
			return err
		}))
		require.Len(a, results, 2)
		require.NoError(a, results[0])
		require.ErrorIs(a, results[1], bus.ErrFull)
	})
}

func TestPublishInTransactMayRunBesideTheAppsStatements(t *testing.T) {
	onStores(t, durableStores, func(a *app) {
		require.NoError(a, buspgx.Transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
			var publisher errgroup.Group
			rows, _ := tx.Query(ctx, `INSERT INTO bookings (text) VALUES ('x') RETURNING text`) // Err returns its error
			publisher.Go(func() error { return a.booked.Publish(ctx, "x") })
			rows.Close()
			return errors.Join(rows.Err(), publisher.Wait())
		}))
		a.holds("x")
	})
}

func TestATransactionOnAnotherDatabaseCannotPublish(t *testing.T) {
	bothWays(t, durableStores, func(a *app, transact transactFunc) {
		other := newApp(a.T, "PostgreSQL", testenv.PostgresURL(a.T)) // has the bus's tables too
		require.ErrorContains(a, transact(a.ctx, other.pool, a.book("x", nil)), "not on the store's database")
		a.holds()
		other.holds()

		stats := a.handleOne(1, func(ctx context.Context, _ bus.Event[string]) error {
			require.ErrorContains(a, buspgx.Once(ctx, other.pool, a.book("x", nil)), "not on the store's database")
			return transact(ctx, other.pool, other.insert)
		})
		require.EqualValues(a, 1, stats.Handled, "without events, it commits")
		require.Len(a, other.rows(), 1)
	})
}

func (*app) insert(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, `INSERT INTO bookings (text) VALUES ('no event')`)
	return err
}

func TestMisuseIsRefusedWithTheCause(t *testing.T) {
	onStores(t, []string{"Memory"}, func(a *app) {
		require.ErrorContains(a, buspgx.Transact(a.ctx, nil, a.insert), "needs a pool")
		require.ErrorContains(a, buspgx.Once(a.ctx, nil, a.insert), "needs a pool")
		require.ErrorContains(a, buspgx.Transact(a.ctx, a.pool, nil), "fn is nil")
		require.ErrorContains(a, buspgx.Join(a.ctx, nil), "fn is nil")
		require.ErrorContains(a, buspgx.Once(a.ctx, a.pool, a.insert), "context of a running handler")
		require.ErrorContains(a, buspgx.Join(a.ctx, func(_ context.Context, within buspgx.Within) error {
			return within(nil, func() error { return nil })
		}), "tx is nil")
		require.ErrorContains(a, buspgx.Transact(a.ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
			return errors.Join(a.book("x", nil)(ctx, tx), tx.Commit(ctx))
		}), "to commit yourself, use Join")
		require.ErrorContains(a, buspgx.Transact(a.ctx, a.pool, func(ctx context.Context, _ pgx.Tx) error {
			return bus.Transact(ctx, a.db, func(context.Context, *sql.Tx) error { return nil })
		}), "cannot nest")
		require.ErrorContains(a, buspgx.Join(a.ctx, func(ctx context.Context, within buspgx.Within) error {
			tx, err := a.pool.Begin(ctx)
			require.NoError(a, err)
			return within(tx, func() error { return a.book("x", nil)(ctx, tx) })
		}), "still open")
		a.holds()
		require.Zero(a, a.pool.Stat().AcquiredConns())
	})
}

func TestTheFirstPublishOnDatabaseSQLWorksWhileRowsAreOpen(t *testing.T) {
	onStores(t, durableStores, func(a *app) {
		tx, err := a.db.BeginTx(a.ctx, nil)
		require.NoError(a, err)
		require.NoError(a, bus.TransactWith(a.ctx, tx, func(ctx context.Context, tx *sql.Tx) error {
			rows, err := tx.QueryContext(ctx, `INSERT INTO bookings (text) VALUES ('1'), ('2') RETURNING text`)
			require.NoError(a, err)
			defer rows.Close()
			for rows.Next() {
				var text string
				if err := rows.Scan(&text); err != nil {
					return err
				}
				if err := a.booked.Publish(ctx, text); err != nil {
					return err
				}
			}
			return rows.Err()
		}))
		a.holds("1", "2")
	})
}

func TestTimersFollowTheCommit(t *testing.T) {
	bothWays(t, allStores, func(a *app, transact transactFunc) {
		pendingAfter := func(change func(context.Context) error, result error) int {
			err := transact(a.ctx, a.pool, func(ctx context.Context, _ pgx.Tx) error { return errors.Join(change(ctx), result) })
			require.ErrorIs(a, err, result)
			stats, err := a.bus.Stats(a.ctx)
			require.NoError(a, err)
			return stats[0].Timers
		}
		set := func(ctx context.Context) error {
			return a.booked.Publish(ctx, "x", bus.Timer("x"), bus.After(time.Hour))
		}
		cancel := func(ctx context.Context) error { return a.booked.Cancel(ctx, "x") }
		require.Equal(a, 0, pendingAfter(set, errBroken))
		require.Equal(a, 1, pendingAfter(set, nil))
		require.Equal(a, 1, pendingAfter(cancel, errBroken))
		require.Equal(a, 0, pendingAfter(cancel, nil))
	})
}
