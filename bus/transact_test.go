package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

func nothing(context.Context, *sql.Tx) error { return nil }

func TestMisusedTransactionsAreRefusedWithTheCause(t *testing.T) {
	r, other, db := newRig(t), newRig(t), testenv.SQLite(t)
	require.ErrorContains(t, bus.Once(r.ctx, db, nothing), "needs the context of a running handler")
	require.ErrorContains(t, bus.Transact(r.ctx, nil, nothing), "db is nil")
	require.ErrorContains(t, bus.TransactWith(r.ctx, nil, nothing), "tx is nil")
	require.ErrorContains(t, bus.Transact(r.ctx, db, func(ctx context.Context, _ *sql.Tx) error {
		return errors.Join(r.publisher("a").Publish(ctx, 0), other.publisher("a").Publish(ctx, 0))
	}), "a transaction publishes to one bus")

	own, err := db.Begin()
	require.NoError(t, err)
	require.ErrorContains(t, bus.TransactWith(r.ctx, own, func(ctx context.Context, _ *sql.Tx) error {
		return bus.Transact(ctx, db, nothing)
	}), "nest with TransactWith")
}

func TestATransactionWithoutAFunctionIsRefused(t *testing.T) {
	r, db := newRig(t), testenv.SQLite(t)
	require.ErrorContains(t, bus.Transact(r.ctx, db, nil), "fn is nil")
	own, err := db.Begin()
	require.NoError(t, err)
	require.ErrorContains(t, bus.TransactWith(r.ctx, own, nil), "fn is nil")
	require.ErrorIs(t, own.Rollback(), sql.ErrTxDone)

	r.subscribe(r.client("c", bus.ClientOptions{}), "a", func(ctx context.Context, _ bus.Event[int]) error {
		assert.ErrorContains(t, bus.Once(ctx, db, nil), "fn is nil")
		return nil
	})
	require.NoError(t, r.Start(r.ctx))
	r.publish("a", 1)
	r.flush()
	require.Zero(t, r.stats("c").Dead)
}

func TestATransactionWhoseContextHasEndedDoesNotBegin(t *testing.T) {
	db := testenv.SQLite(t)
	never := func(context.Context, *sql.Tx) error { return errBroken }
	require.NoError(t, bus.Transact(t.Context(), db, func(outer context.Context, _ *sql.Tx) error {
		ctx, cancel := context.WithCancel(outer)
		cancel()
		require.ErrorIs(t, bus.Transact(ctx, db, never), context.Canceled, "nested")
		return nil
	}))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 100 {
		require.ErrorIs(t, bus.Transact(ctx, db, never), context.Canceled)
	}
}

func TestATransactionOnAnotherDatabaseCommitsByItself(t *testing.T) {
	r := newRig(t)
	var seen []int
	r.subscribe(r.client("c", bus.ClientOptions{}), "a", collect(&seen))
	require.NoError(t, r.Start(r.ctx))
	p := r.publisher("a")
	require.ErrorIs(t, bus.Transact(r.ctx, testenv.SQLite(t), func(ctx context.Context, _ *sql.Tx) error {
		inner := bus.Transact(ctx, testenv.SQLite(t), func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, 1) })
		return errors.Join(inner, p.Publish(ctx, 2), errBroken)
	}), errBroken)
	r.flush()
	require.Equal(t, []int{1}, seen)
}

func TestASavepointThatOutlivesItsTransactionPublishesNothing(t *testing.T) {
	for name, result := range map[string]error{"committed": nil, "rolled back": errBroken} {
		t.Run(name, func(t *testing.T) {
			r, db := newRig(t), testenv.SQLite(t)
			var seen []int
			r.subscribe(r.client("c", bus.ClientOptions{}), "a", collect(&seen))
			require.NoError(t, r.Start(r.ctx))
			p := r.publisher("a")
			entered, ended, late := make(chan struct{}), make(chan struct{}), make(chan error)
			err := bus.Transact(r.ctx, db, func(ctx context.Context, _ *sql.Tx) error {
				go func() {
					late <- bus.Transact(ctx, db, func(ctx context.Context, _ *sql.Tx) error {
						err := p.Publish(ctx, 1)
						close(entered)
						<-ended
						return errors.Join(err, p.Publish(ctx, 2))
					})
				}()
				<-entered
				return result
			})
			close(ended)
			require.ErrorIs(t, <-late, bus.ErrAborted)
			require.Error(t, err, "half of the savepoint's work must not commit")

			ctx, cancel := context.WithTimeout(r.ctx, 10*time.Second)
			defer cancel()
			require.NoError(t, r.Stop(ctx))
			require.Empty(t, seen)
		})
	}
}

func TestAFailedSavepointIsNotLeftOpen(t *testing.T) {
	db := testenv.SQLite(t)
	require.NoError(t, bus.Transact(t.Context(), db, func(ctx context.Context, tx *sql.Tx) error {
		require.ErrorIs(t, bus.Transact(ctx, db, func(context.Context, *sql.Tx) error { return errBroken }), errBroken)
		_, err := tx.Exec("RELEASE SAVEPOINT plugbus_1")
		require.ErrorContains(t, err, "no such savepoint")
		return nil
	}))
}

func TestAPanicOrGoexitInATransactionLeavesNothingToWaitFor(t *testing.T) {
	r, db := newRig(t), testenv.SQLite(t)
	var seen []int
	r.subscribe(r.client("listener", bus.ClientOptions{}), "b", collect(&seen))
	p := r.publisher("b")
	r.subscribe(r.client("c", bus.ClientOptions{Retry: bus.Retry{Min: 1, Max: 1}}), "a", func(ctx context.Context, e bus.Event[int]) error {
		return bus.Transact(ctx, db, func(ctx context.Context, _ *sql.Tx) error {
			return bus.Once(ctx, db, func(ctx context.Context, _ *sql.Tx) error {
				err := p.Publish(ctx, e.Attempt)
				switch e.Attempt {
				case 1:
					panic("boom")
				case 2:
					runtime.Goexit()
				}
				return err
			})
		})
	})
	require.NoError(t, r.Start(r.ctx))
	r.publish("a", 1)
	require.NoError(t, r.Stop(r.ctx))
	require.Equal(t, []int{3}, seen)
	require.Zero(t, db.Stats().InUse)
}

func TestASecondOnceInOneHandlerIsSkippedWithAWarning(t *testing.T) {
	r, db := newRig(t), testenv.SQLite(t)
	ran := 0
	count := func(context.Context, *sql.Tx) error { ran++; return nil }
	r.subscribe(r.client("c", bus.ClientOptions{Retry: bus.Retry{Min: 1, Max: 1}}), "a", func(ctx context.Context, e bus.Event[int]) error {
		if e.Payload == 0 {
			return errors.Join(bus.Once(ctx, db, count), bus.Once(ctx, db, count))
		}
		if err := bus.Once(ctx, db, count); err != nil || e.Attempt == 2 {
			return err
		}
		return errBroken
	})
	require.NoError(t, r.Start(r.ctx))
	r.publish("a", 2)
	r.flush()
	require.Equal(t, 2, ran)
	require.Equal(t, 1, r.log.Count("second Once"), "a Once that a retry skips is no mistake")
}

func TestOnceRefusesAContextKeptFromAHandler(t *testing.T) {
	r, db := newRig(t), testenv.SQLite(t)
	var kept []context.Context
	r.subscribe(r.client("c", bus.ClientOptions{Retry: bus.Retry{Min: 1, Max: 1}}), "a", func(ctx context.Context, e bus.Event[int]) error {
		if kept = append(kept, ctx); e.Attempt == 1 {
			return errBroken
		}
		return nil
	})
	require.NoError(t, r.Start(r.ctx))
	r.publish("a", 1)
	r.flush()
	require.ErrorIs(t, bus.Once(kept[0], db, nothing), bus.ErrAborted)
	require.ErrorContains(t, bus.Once(kept[1], db, nothing), "needs the context of a running handler")
	require.NoError(t, bus.Transact(kept[1], db, nothing))
	require.NoError(t, r.Flush(kept[1]))
}

func TestSavepointsOfOneTransactionCannotOverlap(t *testing.T) {
	db := testenv.SQLite(t)
	require.NoError(t, bus.Transact(t.Context(), db, func(outer context.Context, _ *sql.Tx) error {
		err := bus.Transact(outer, db, func(inner context.Context, _ *sql.Tx) error {
			sibling := make(chan error)
			go func() { sibling <- bus.Transact(outer, db, nothing) }()
			require.ErrorContains(t, <-sibling, "another nested Transact is running")
			return bus.Transact(inner, db, nothing)
		})
		return errors.Join(err, bus.Transact(outer, db, nothing))
	}))
}
