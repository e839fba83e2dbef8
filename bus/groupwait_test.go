package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func TestARateLimitDoesNotKeepATransactionIdle(t *testing.T) {
	var db *sql.DB
	var waitsInTransaction int
	limit := around(func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
		waitsInTransaction += db.Stats().InUse
		time.Sleep(20 * time.Millisecond)
		return next(ctx, e)
	})
	withGroups(t, bus.ClientOptions{}, func(r *groupRig) {
		db = r.db
		r.handleInTx(noMore)
		r.run(upTo(100)...)
		require.Equal(r, upTo(100), r.committed)
		require.Equal(r, 5, waitsInTransaction, "only the first group's")
	}, limit)
}

func TestARateLimitDoesNotMakeABatchWaitForAllItsEvents(t *testing.T) {
	limit := around(func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
		time.Sleep(100 * time.Millisecond)
		return next(ctx, e)
	})
	onBothSchedulers(t, func(r *groupRig) {
		r.handleBatches(noMore)
		r.run(upTo(100)...)
		require.Equal(r, upTo(100), r.committed)
		require.Equal(r, 8, slices.Max(r.sizes()))
	}, limit)
}

func TestABacklogThatAGroupFillsCostsNoAttempt(t *testing.T) {
	withGroups(t, bus.ClientOptions{Retry: bus.Retry{Attempts: 1}}, func(r *groupRig) {
		var got []int
		r.subscribe(r.client("small", bus.ClientOptions{MaxBacklog: 2}), "applied", collect(&got))
		_, err := bus.SubscribeTx(r.ctx, r.c, r.db, keyed, func(ctx context.Context, _ *sql.Tx, e bus.Event[int]) error {
			time.Sleep(time.Millisecond) // in which the small client catches up with all that is committed
			return r.applied.Publish(ctx, e.Payload)
		})
		require.NoError(r, err)
		r.run(upTo(20)...)
		require.Equal(r, upTo(20), got)
	})
}

func TestOnlyAClientWithGroupsRunsAgainAfterADeadlock(t *testing.T) {
	for calls, options := range map[int]bus.ClientOptions{1: {AtMostOnce: true}, 4: {Retry: bus.Retry{Attempts: 1}}} {
		withGroups(t, options, func(r *groupRig) {
			r.handleInTx(func(context.Context, bus.Event[int]) error { return errors.New("ERROR: deadlock detected") })
			r.run(1)
			require.Len(r, r.sizes(), calls)
		})
	}
}
