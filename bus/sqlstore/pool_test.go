package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

type work = func(context.Context, *sql.Tx) error

func joined(ctx context.Context, db *sql.DB, fn work) error {
	return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		return finishJoin(ctx, within, tx, fn)
	})
}

func finishJoin(ctx context.Context, within bus.Within, tx *sql.Tx, fn work) error {
	if err := within(tx, func() error { return fn(ctx, tx) }); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func workers(n int) bus.ClientOptions {
	options := tries(1)
	options.Workers = n
	return options
}

// publishKeys sends one event for each of n keys.
func (p *process) publishKeys(name string, n int) {
	p.Helper()
	for _, key := range upTo(n) {
		require.NoError(p, p.publisher(name).Publish(p.ctx, note{key, key}))
	}
}

func TestLeasesOutlastTransactionsThatWouldFillThePool(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresURL(t)
	observer := testenv.OpenPostgres(t, url)
	var attempts atomic.Int64
	proceed, open := gate(t)
	defer open()
	var p *process
	for range 2 {
		db := testenv.OpenPostgres(t, url)
		db.SetMaxOpenConns(4)
		p = boot(t, db).handle("c", workers(4), func(ctx context.Context, _ event) error {
			attempts.Add(1)
			return bus.Once(ctx, db, func(context.Context, *sql.Tx) error { <-proceed; return nil })
		}, "a").start()
	}
	until(t, "both have partitions", func() bool { return number(t, observer, `SELECT count(*) FROM plugbus_members WHERE parts <> 0`) == 2 })
	boot(t, observer).publishKeys("a", 16)
	until(t, "all workers are busy", func() bool { return attempts.Load() == 8 })

	// Each lease is renewed for a second more, which takes a connection.
	later := number(t, observer, `SELECT max(expires_at) FROM plugbus_leases`) + 1_000_000
	until(t, "both leases are renewed", func() bool { return number(t, observer, `SELECT min(expires_at) FROM plugbus_leases`) > later })
	open()
	until(t, "all are handled", func() bool { return p.stats("c").Backlog == 0 })
	require.EqualValues(t, 16, attempts.Load())
}

func TestAClientWithoutADatabaseDoesNotWaitForAnothersTransactions(t *testing.T) {
	t.Parallel()
	for name, transact := range map[string]func(context.Context, *sql.DB, work) error{"Transact": bus.Transact, "Once": bus.Once, "Join": joined} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testenv.Postgres(t)
			db.SetMaxOpenConns(3)
			var attempts, inside atomic.Int64
			proceed, open := gate(t)
			defer open()
			p := boot(t, db).handle("slow", workers(4), func(ctx context.Context, _ event) error {
				attempts.Add(1)
				return transact(ctx, db, func(context.Context, *sql.Tx) error { inside.Add(1); <-proceed; return nil })
			}, "a")
			got := p.listen("quick", "b")
			p.publishKeys("a", 4)
			p.start()
			until(t, "all workers are busy", func() bool { return attempts.Load() == 4 && inside.Load() >= 2 })
			p.publish("b", "x")
			until(t, "the other client has its event", func() bool { return len(got.all()) == 1 })
			require.EqualValues(t, 2, inside.Load())
		})
	}
}

func TestTheStoresWorkGoesBeforeQueuedTransactions(t *testing.T) {
	t.Parallel()
	onePostgres := func(t testing.TB) *sql.DB {
		db := testenv.Postgres(t)
		db.SetMaxOpenConns(1)
		return db
	}
	for name, empty := range map[string]func(testing.TB) *sql.DB{"sqlite": testenv.SQLite, "one connection": oneConnection, "postgres": onePostgres} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := empty(t)
			var begun, begunAtDelivery atomic.Int64
			delivered, deliver := gate(t)
			p := boot(t, db).handle("slow", workers(8), func(ctx context.Context, _ event) error {
				return bus.Once(ctx, db, func(context.Context, *sql.Tx) error {
					begun.Add(1)
					select {
					case <-delivered:
					case <-time.After(2 * time.Second):
					}
					return nil
				})
			}, "a").handle("quick", tries(1), func(context.Context, event) error {
				begunAtDelivery.Store(begun.Load())
				deliver()
				return nil
			}, "b")
			p.publishKeys("a", 8)
			p.start()
			until(t, "a transaction is open", func() bool { return begun.Load() > 0 })
			began := time.Now()
			p.publish("b", "x")
			require.EqualValues(t, 1, begun.Load(), "Publish waited for the open transaction alone")
			receive(t, delivered)
			t.Log("delivered after", time.Since(began))
			require.LessOrEqual(t, begunAtDelivery.Load(), int64(2))
			p.flush()
			require.Zero(t, p.stats("slow").Dead)
		})
	}
}

func TestAHandlerMayOpenASecondTransactionBesideItsFirst(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	db.SetMaxOpenConns(2)
	p, count := boot(t, db), counter(t, db)
	p.handle("c", tries(1), func(outside context.Context, _ event) error {
		return bus.Once(outside, db, func(context.Context, *sql.Tx) error { return bus.Transact(outside, db, increment) })
	}, "a").start().publish("a", "x")
	p.flush()
	require.Equal(t, 1, count())
}

func TestAJoinThatHasTheOnlyConnectionDoesNotWaitForThoseWhoNeedIt(t *testing.T) {
	t.Parallel()
	db := oneConnection(t)
	p, count := boot(t, db), counter(t, db)
	running, run := gate(t)
	begun, begin := gate(t)
	p.handle("once", tries(1), func(ctx context.Context, _ event) error {
		run()
		<-begun
		return bus.Once(ctx, db, increment)
	}, "a").handle("join", tries(1), func(ctx context.Context, _ event) error {
		<-running
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		begin()
		time.Sleep(100 * time.Millisecond) // lets Once go first
		return bus.Join(ctx, func(ctx context.Context, within bus.Within) error { return finishJoin(ctx, within, tx, increment) })
	}, "a").start().publish("a", "x")
	p.flush()
	require.Equal(t, 2, count())
}

func TestAJoinThatHasTheSpareConnectionDoesNotWaitForThoseWhoNeedItsRow(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	db.SetMaxOpenConns(2)
	p, count := boot(t, db), counter(t, db)
	inside, enter := gate(t)
	locked, lock := gate(t)
	p.handle("once", tries(1), func(ctx context.Context, _ event) error {
		return bus.Once(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
			enter()
			<-locked
			return increment(ctx, tx)
		})
	}, "a").handle("join", tries(1), func(ctx context.Context, _ event) error {
		<-inside
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		assert.NoError(t, increment(ctx, tx))
		lock()
		return bus.Join(ctx, func(ctx context.Context, within bus.Within) error { return finishJoin(ctx, within, tx, increment) })
	}, "a").start().publish("a", "x")
	p.flush()
	require.Equal(t, 3, count())
}

func TestTransactionsOnAnotherDatabaseAreNotLimited(t *testing.T) {
	t.Parallel()
	for name, transact := range map[string]func(context.Context, *sql.DB, work) error{"Transact": bus.Transact, "Join": joined} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			other := testenv.Postgres(t)
			var inside atomic.Int64
			proceed, open := gate(t)
			defer open()
			p := boot(t, oneConnection(t)).handle("c", workers(3), func(ctx context.Context, _ event) error {
				return transact(ctx, other, func(context.Context, *sql.Tx) error { inside.Add(1); <-proceed; return nil })
			}, "a").start()
			p.publishKeys("a", 3)
			until(t, "all three are open", func() bool { return inside.Load() == 3 })
		})
	}
}
