package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// joinAs runs work in a joined transaction, which it gives to within in the form that wrap returns.
func joinAs(ctx context.Context, db *sql.DB, wrap func(*sql.Tx) bus.Tx, work func(context.Context, *sql.Tx) error) error {
	return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		if err := within(wrap(tx), func() error { return work(ctx, tx) }); err != nil {
			_ = tx.Rollback()
			return err
		}
		return tx.Commit()
	})
}

func asItIs(tx *sql.Tx) bus.Tx { return tx }

func TestMisusedJoinsAreRefusedWithTheCause(t *testing.T) {
	db, ctx := testenv.SQLite(t), t.Context()
	nothing := func(context.Context, *sql.Tx) error { return nil }
	require.ErrorContains(t, bus.Join(ctx, nil), "fn is nil")
	require.ErrorContains(t, joinAs(ctx, db, func(*sql.Tx) bus.Tx { return nil }, nothing), "tx is nil")
	require.ErrorContains(t, joinAs(ctx, db, func(*sql.Tx) bus.Tx { return (*sql.Tx)(nil) }, nothing), "tx is nil")
	require.ErrorContains(t, joinAs(ctx, db, asItIs, func(ctx context.Context, _ *sql.Tx) error {
		return bus.Transact(ctx, db, nothing)
	}), "nest with TransactWith or Join")
	require.ErrorContains(t, joinAs(ctx, db, asItIs, func(ctx context.Context, _ *sql.Tx) error {
		_, err := bus.MarkOnce(ctx)
		return err
	}), "context of a running handler")
}

func TestMarkOnceNeedsATransaction(t *testing.T) {
	inBubble(t, func(r *rig) {
		var refusal error
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", func(ctx context.Context, _ bus.Event[int]) error {
			_, refusal = bus.MarkOnce(ctx)
			return nil
		})
		r.publish("a", 1)
		r.flush()
		require.ErrorContains(r, refusal, "context of an open transaction")
	})
}

// rewritingTx changes statements, as bun's Tx does.
type rewritingTx struct{ *sql.Tx }

func (rewritingTx) ExecContext(context.Context, string, ...any) (sql.Result, error) {
	return nil, errors.New("the statement was rewritten")
}

// hidingTx shows no *sql.Tx, as ent's Tx does, and cannot be compared.
type hidingTx struct {
	hidden
	hooks []func()
}

type hidden = bus.Tx

func TestALibrarysTransactionIsKnownByTheOneThatItEmbeds(t *testing.T) {
	db := testenv.SQLite(t)
	embedding := func(tx *sql.Tx) bus.Tx { return rewritingTx{tx} }
	require.NoError(t, joinAs(t.Context(), db, embedding, func(ctx context.Context, tx *sql.Tx) error {
		require.NoError(t, bus.TransactWith(ctx, tx, func(context.Context, *sql.Tx) error { return nil }))
		_, err := tx.ExecContext(ctx, "SELECT 1") // fails if TransactWith did not nest, and so committed
		return err
	}))
}

func TestTransactionsThatCannotBeComparedMayBeOpenTogether(t *testing.T) {
	hiding := func(tx *sql.Tx) bus.Tx { return hidingTx{tx, []func(){}} }
	require.NoError(t, joinAs(t.Context(), testenv.SQLite(t), hiding, func(ctx context.Context, _ *sql.Tx) error {
		return joinAs(ctx, testenv.SQLite(t), hiding, func(context.Context, *sql.Tx) error { return nil })
	}))
}

func TestATransactionBetweenACommitAndItsReportGoesAheadWithAWarning(t *testing.T) {
	inBubble(t, func(r *rig) {
		db, p := testenv.SQLite(r.T), r.publisher("a")
		var got []int
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", collect(&got))
		require.NoError(r, bus.Join(r.ctx, func(ctx context.Context, within bus.Within) error {
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(r, err)
			require.NoError(r, within(tx, func() error { return p.Publish(ctx, 1) }))
			require.NoError(r, tx.Commit())
			return bus.Transact(r.ctx, db, func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, 2) })
		}))
		r.flush()
		require.Equal(r, []int{2, 1}, got)
		require.Equal(r, 1, r.log.Count("should return right after the commit"))
	})
}

func TestOvertakingASlowJoinDoesNotLetTheNextTransactionPassIt(t *testing.T) {
	inBubble(t, func(r *rig) {
		db, p := testenv.SQLite(r.T), r.publisher("a")
		var got []int
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", collect(&got))
		publish := func(n int) error {
			return bus.Transact(r.ctx, db, func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, n) })
		}
		var next errgroup.Group
		require.NoError(r, bus.Join(r.ctx, func(ctx context.Context, within bus.Within) error {
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(r, err)
			require.NoError(r, within(tx, func() error { return p.Publish(ctx, 1) }))
			require.NoError(r, tx.Commit())
			require.NoError(r, publish(0))
			next.Go(func() error { return publish(2) })
			time.Sleep(time.Millisecond)
			return nil
		}))
		require.NoError(r, next.Wait())
		r.flush()
		require.Equal(r, []int{0, 1, 2}, got)
	})
}

func TestTransactionsBehindASlowJoinKeepTheirOrderAndWaitOneSecond(t *testing.T) {
	inBubble(t, func(r *rig) {
		db, p := testenv.SQLite(r.T), r.publisher("a")
		var got []int
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", collect(&got))
		var later errgroup.Group
		require.NoError(r, bus.Join(r.ctx, func(ctx context.Context, within bus.Within) error {
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(r, err)
			require.NoError(r, within(tx, func() error { return p.Publish(ctx, 0) }))
			require.NoError(r, tx.Commit())
			for n := 1; n <= 5; n++ {
				later.Go(func() error {
					return joinAs(r.ctx, db, asItIs, func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, n) })
				})
				time.Sleep(time.Millisecond)
			}
			start := time.Now()
			require.NoError(r, later.Wait())
			require.LessOrEqual(r, time.Since(start), time.Second)
			return nil
		}))
		r.flush()
		require.Equal(r, []int{1, 2, 3, 4, 5, 0}, got)
	})
}

func TestAnErrorAfterTheWorkIsWarnedOfAsItMayFollowACommit(t *testing.T) {
	r, db := newRig(t), testenv.SQLite(t)
	p := r.publisher("a")
	require.ErrorIs(t, joinAs(r.ctx, db, asItIs, func(ctx context.Context, _ *sql.Tx) error {
		return errors.Join(p.Publish(ctx, 0), errBroken)
	}), errBroken)
	require.Empty(t, r.log.String(), "an ordinary rollback")
	failAfterCommit := func(ctx context.Context, work func(context.Context) error) error {
		return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
			tx, err := db.BeginTx(ctx, nil)
			require.NoError(t, err)
			return errors.Join(within(tx, func() error { return work(ctx) }), tx.Commit(), errBroken)
		})
	}
	require.ErrorIs(t, failAfterCommit(r.ctx, func(ctx context.Context) error { return p.Publish(ctx, 1) }), errBroken)
	require.Equal(t, 1, r.log.Count("its events are dropped"))

	r.subscribe(r.client("c", bus.ClientOptions{AtMostOnce: true}), "b", func(ctx context.Context, _ bus.Event[int]) error {
		return failAfterCommit(ctx, func(ctx context.Context) error {
			_, err := bus.MarkOnce(ctx)
			return err
		})
	})
	require.NoError(t, r.Start(r.ctx))
	r.publish("b", 1)
	r.flush()
	require.Equal(t, 2, r.log.Count("any mark of MarkOnce"))
}

func TestAJoinThatReturnsWhileItsWorkRunsPublishesNothing(t *testing.T) {
	inBubble(t, func(r *rig) {
		db, p := testenv.SQLite(r.T), r.publisher("a")
		var got []int
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", collect(&got))
		tx, err := db.Begin()
		require.NoError(r, err)
		result := make(chan error)
		err = bus.Join(r.ctx, func(ctx context.Context, within bus.Within) error {
			go func() {
				result <- within(tx, func() error {
					defer time.Sleep(time.Minute)
					return p.Publish(ctx, 1)
				})
			}()
			time.Sleep(time.Second)
			return nil
		})
		require.ErrorContains(r, err, "wait for within")
		require.ErrorContains(r, <-result, "wait for within")
		require.NoError(r, tx.Rollback())
		require.NoError(r, r.Stop(r.ctx))
		require.Empty(r, got)
	})
}

func TestTheContextOfJoinEndsAsTheCallersDoes(t *testing.T) {
	inBubble(t, func(r *rig) {
		request, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		err := joinAs(request, testenv.SQLite(r.T), asItIs, func(ctx context.Context, _ *sql.Tx) error {
			derived, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			<-derived.Done()
			return derived.Err()
		})
		require.ErrorIs(r, err, context.DeadlineExceeded)
	})
}
