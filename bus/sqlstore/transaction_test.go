package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestTransactionThatPublishesFirstAndCommitsLastIsDeliveredLast(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db)
	got := p.listen("c", "a")
	p.start()
	require.NoError(t, bus.Transact(p.ctx, db, func(ctx context.Context, _ *sql.Tx) error {
		err := p.publisher("a").Publish(ctx, note{"k", "slow"})
		p.publish("a", "fast")
		p.flush()
		assert.Equal(t, []string{"fast"}, got.all(), "an open transaction holds up nothing, and delivers nothing")
		return err
	}))
	p.flush()
	require.Equal(t, []string{"fast", "slow"}, got.all())
}

func TestConflictingTransactionsAreDeliveredInCommitOrder(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		const writers, each = 4, 25
		p := boot(t, db)
		execute(t, db, `CREATE TABLE ledger (commits TEXT)`, `INSERT INTO ledger VALUES ('')`)
		got, publisher := p.listen("c", "a"), p.publisher("a")
		p.start()
		var group sync.WaitGroup
		for writer := range writers {
			group.Go(func() {
				for i := range each {
					name := strconv.Itoa(writer*each+i) + " "
					assert.NoError(t, bus.Transact(p.ctx, db, func(ctx context.Context, tx *sql.Tx) error {
						published := publisher.Publish(ctx, note{"k", name}) // before it has the row's lock
						_, err := tx.ExecContext(ctx, `UPDATE ledger SET commits = commits || $1`, name)
						return errors.Join(published, err)
					}))
				}
			})
		}
		group.Wait()
		p.flush()
		var commits, delivered string
		require.NoError(t, db.QueryRow(`SELECT commits FROM ledger`).Scan(&commits))
		for _, name := range got.all() {
			delivered += name
		}
		require.Equal(t, commits, delivered)
	})
}

func TestSubscriberFindsTheRowThatThePublisherWrote(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := boot(t, db)
		counter(t, db)
		p.handle("c", tries(1), func(ctx context.Context, e event) error {
			return db.QueryRowContext(ctx, `SELECT n FROM counter WHERE n > `+e.Payload.Text).Scan(new(int))
		}, "a").start()
		for _, text := range upTo(20) {
			require.NoError(t, bus.Transact(p.ctx, db, func(ctx context.Context, tx *sql.Tx) error {
				return errors.Join(p.publisher("a").Publish(ctx, note{"k", text}), increment(ctx, tx))
			}))
		}
		p.flush()
		require.EqualValues(t, 20, p.stats("c").Handled)
	})
}

func TestOwnTransactionsWorkAtEveryIsolationLevel(t *testing.T) {
	t.Parallel()
	for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
		t.Run(level.String(), func(t *testing.T) {
			t.Parallel()
			db := testenv.Postgres(t)
			p, count := boot(t, db), counter(t, db)
			entered := make(chan struct{}, 1)
			proceed, open := gate(t)
			next := p.publisher("b")
			p.handle("c", tries(1), func(ctx context.Context, e event) error {
				tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
				if err != nil {
					return err
				}
				return bus.TransactWith(ctx, tx, func(ctx context.Context, tx *sql.Tx) error {
					err := increment(ctx, tx)
					entered <- struct{}{}
					<-proceed
					return errors.Join(err, next.Publish(ctx, e.Payload, bus.IdempotencyKey("i")))
				})
			}, "a").start()
			p.publish("a", "x")
			receive(t, entered)
			// The transaction's snapshot has neither this subscription nor the lease's renewal that it brings.
			late := p.listen("late", "b")
			open()
			p.flush()
			require.Equal(t, []string{"x"}, late.all())
			require.Equal(t, 1, count())
		})
	}
}

func TestHandlerMayUseReadOnlyTransactionsAndOtherDatabases(t *testing.T) {
	t.Parallel()
	db, other := testenv.Postgres(t), testenv.Postgres(t)
	p, count := boot(t, db), counter(t, other)
	once := make(chan error, 1)
	p.handle("c", tries(1), func(ctx context.Context, _ event) error {
		once <- bus.Once(ctx, other, increment)
		tx, err := db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
		if err != nil {
			return err
		}
		return errors.Join(bus.TransactWith(ctx, tx, func(context.Context, *sql.Tx) error { return nil }), bus.Transact(ctx, other, increment))
	}, "a").start()
	p.publish("a", "x")
	p.flush()
	require.ErrorContains(t, receive(t, once), "not on the store's database")
	require.Equal(t, 1, count())
	require.Zero(t, p.stats("c").Dead)
}

func TestAHandlerThatHoldsSQLiteForLongCanStillCommitOnAnotherDatabase(t *testing.T) {
	t.Parallel()
	db, other := testenv.SQLite(t), testenv.SQLite(t)
	db.SetMaxOpenConns(1)
	p, count := boot(t, db), counter(t, other)
	results := make(chan error, 1)
	p.handle("c", tries(1), func(ctx context.Context, _ event) error {
		within := bus.Once(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
			for lapsed := false; !lapsed; time.Sleep(50 * time.Millisecond) {
				err := tx.QueryRowContext(ctx, `SELECT expires_at < $1 FROM plugbus_leases`, time.Now().UnixMicro()).Scan(&lapsed)
				if err != nil {
					return err
				}
			}
			return bus.Transact(ctx, other, increment)
		})
		results <- errors.Join(within, bus.Transact(ctx, other, increment))
		return nil
	}, "a").start()
	p.publish("a", "x")
	require.NoError(t, receive(t, results))
	p.flush()
	require.Equal(t, 2, count())
}

func TestAHandlerThatWasReplacedCannotCommitOnAnotherDatabase(t *testing.T) {
	t.Parallel()
	db, other := testenv.SQLite(t), testenv.SQLite(t)
	var file string
	require.NoError(t, db.QueryRowContext(t.Context(), `SELECT file FROM pragma_database_list`).Scan(&file))
	starved, err := sql.Open("sqlite", file+"?_pragma=busy_timeout(5000)")
	require.NoError(t, err)
	t.Cleanup(func() { _ = starved.Close() })
	starved.SetMaxOpenConns(1)

	count, entered, late := counter(t, other), make(chan struct{}), make(chan error, 1)
	proceed, open := gate(t)
	boot(t, starved).handle("c", tries(1), func(ctx context.Context, _ event) error {
		conn, err := starved.Conn(ctx) // which keeps the lease from being renewed
		if err != nil {
			return err
		}
		defer conn.Close()
		close(entered)
		<-proceed
		late <- bus.Transact(ctx, other, increment)
		return nil
	}, "a").start().publish("a", "x")
	receive(t, entered)
	boot(t, db).handle("c", tries(1), func(ctx context.Context, _ event) error { return bus.Transact(ctx, other, increment) }, "a").start().flush()
	open()
	require.ErrorContains(t, receive(t, late), "may have passed to another")
	require.Equal(t, 1, count())
}

func TestMoreBusySubscribersThanConnectionsDoNotDeadlock(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		db.SetMaxOpenConns(1)
		p, count := boot(t, db), counter(t, db)
		next, last := p.publisher("b"), p.listen("last", "b")
		for _, name := range upTo(6) {
			p.handle(name, bus.ClientOptions{Workers: 2}, func(ctx context.Context, e event) error {
				return errors.Join(next.Publish(ctx, e.Payload), bus.Once(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
					return errors.Join(increment(ctx, tx), next.Publish(ctx, e.Payload))
				}))
			}, "a")
		}
		p.start()
		for _, key := range upTo(10) {
			require.NoError(t, p.publisher("a").Publish(p.ctx, note{Key: key}))
		}
		p.flush()
		require.Equal(t, 60, count())
		require.Len(t, last.all(), 120)
	})
}

func TestMistakesInSetupAreNamed(t *testing.T) {
	t.Parallel()
	_, err := sqlstore.Open(t.Context(), nil, sqlstore.Options{})
	require.ErrorContains(t, err, "nil")
	db := testenv.SQLite(t)
	_, err = sqlstore.Open(t.Context(), db, sqlstore.Options{Retention: -1})
	require.ErrorContains(t, err, "Retention")
	_, err = sqlstore.Open(t.Context(), db, sqlstore.Options{ManualSchema: true})
	require.ErrorContains(t, err, "sqlstore.Migrations")

	store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
	require.NoError(t, err)
	_, err = bus.New(bus.Options{Store: store})
	require.NoError(t, err)
	_, err = bus.New(bus.Options{Store: store})
	require.ErrorContains(t, err, "already serves a bus")
}
