package bus_test

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestStopRightAfterABurstHandlesAllOfIt(t *testing.T) {
	inBubble(t, func(r *rig) {
		var seen []int
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", collect(&seen))
		r.publish("a", 10_000)
		require.NoError(r, r.Stop(r.ctx))
		require.Len(r, seen, 10_000)
	})
}

func TestEveryPublishThatRacesStopIsHandledOrRefused(t *testing.T) {
	for range 50 {
		r := newRig(t)
		var seen []int
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", collect(&seen))
		require.NoError(t, r.Start(r.ctx))
		var accepted atomic.Int64
		var begun, group sync.WaitGroup
		for range 3 {
			p := r.publisher("a")
			begun.Add(1)
			group.Go(func() {
				begun.Done()
				for range 2000 {
					if err := p.Publish(r.ctx, 0); err != nil {
						assert.ErrorIs(t, err, bus.ErrStopped)
						return
					}
					accepted.Add(1)
				}
			})
		}
		begun.Wait()
		require.NoError(t, r.Stop(r.ctx))
		group.Wait()
		require.Len(t, seen, int(accepted.Load()))
	}
}

func TestStopOfAnIdleBusSucceedsHoweverLate(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.subscribe(r.client("c", bus.ClientOptions{Workers: 4}), "a", waitFor(nil))
		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		require.NoError(r, r.Stop(ctx))
		_, err := r.NewClient("late", bus.ClientOptions{})
		require.ErrorIs(r, err, bus.ErrStopped)
	})
}

func TestStopWithoutStartReportsWhatWasQueued(t *testing.T) {
	r := newRig(t)
	r.subscribe(r.client("c", bus.ClientOptions{}), "a", waitFor(nil))
	r.publish("a", 2)
	require.ErrorContains(t, r.Stop(r.ctx), `the bus was not started; client "c" has 2 undelivered`)
}

func TestFlushOutOfTimeSaysWhy(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", waitFor(nil))
		require.NoError(r, r.Pause(r.ctx, "c"))
		r.publish("a", 1)
		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		require.ErrorContains(r, r.Flush(ctx), `client "c" has 1 undelivered and is paused`)
	})
}

func TestStopRefusesTheContextOfATransactionThatItWouldWaitFor(t *testing.T) {
	r := newRig(t)
	require.NoError(t, bus.Transact(r.ctx, testenv.SQLite(t), func(ctx context.Context, _ *sql.Tx) error {
		require.NoError(t, r.publisher("a").Publish(ctx, 0))
		require.ErrorContains(t, r.Stop(ctx), "transaction")
		return nil
	}))
	require.NoError(t, r.Stop(r.ctx))
}

func TestStopOutOfTimeNamesAModuleThatWasNeverBound(t *testing.T) {
	inBubble(t, func(r *rig) {
		_, err := r.Register(bus.NewManifest("late", bus.SubscribesAll((*service).onAny)))
		require.NoError(r, err)
		r.publish("a", 1)
		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		require.ErrorContains(r, r.Stop(ctx), `client "late" has 1 undelivered and awaits its receivers`)
	})
}

func TestAnEventWhoseAckCameAfterStopGaveUpStaysInTheBacklog(t *testing.T) {
	for _, workers := range []int{1, 2} {
		inBubble(t, func(r *rig) {
			followOn := r.publisher("b")
			r.subscribe(r.client("c", bus.ClientOptions{Workers: workers}), "a", func(ctx context.Context, _ bus.Event[int]) error {
				err := followOn.Publish(ctx, 0)
				<-ctx.Done()
				return err
			})
			r.publish("a", 1)
			ctx, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			require.ErrorIs(r, r.Stop(ctx), context.DeadlineExceeded)
			synctest.Wait()
			require.Equal(r, 1, r.stats("c").Backlog, "with %d workers", workers)
		})
	}
}

func TestAForgottenStartIsLoggedOnce(t *testing.T) {
	const warning = "call Bus.Start"
	synctest.Test(t, func(t *testing.T) {
		forgotten, started := newRig(t), newRig(t)
		forgotten.publish("a", 1)
		require.Zero(t, forgotten.log.Count(warning), "an app may publish while it starts")
		require.NoError(t, started.Start(started.ctx))

		time.Sleep(time.Minute)
		forgotten.publish("a", 2)
		started.publish("a", 2)
		require.Equal(t, 1, forgotten.log.Count(warning))
		require.Zero(t, started.log.Count(warning))
	})
}
