package bus_test

import (
	"context"
	"database/sql"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// fullQueue gives "slow" a full queue on topic "a", and starts a publisher that waits for room.
func fullQueue(r *rig) (step chan struct{}, s *bus.Subscription, result chan error) {
	step, result = make(chan struct{}), make(chan error, 1)
	s = r.subscribe(r.client("slow", bus.ClientOptions{MaxBacklog: 5}), "a", waitFor(step))
	r.publish("a", 5)
	p := r.publisher("a")
	go func() { result <- p.Publish(r.ctx, 5) }()
	synctest.Wait()
	require.Empty(r, result)
	return step, s, result
}

func TestAWaitingPublisherGoesOnWhenOneEventLeaves(t *testing.T) {
	inBubble(t, func(r *rig) {
		step, _, result := fullQueue(r)
		for began := time.Now(); r.stats("slow").Handled < 3; {
			step <- struct{}{}
			require.NoError(r, <-result)
			require.Zero(r, time.Since(began))
			go func() { result <- r.publisher("a").Publish(r.ctx, 0) }()
			synctest.Wait()
		}
		require.ErrorIs(r, <-result, bus.ErrFull)
	})
}

func TestUnsubscribeFreesAWaitingPublisher(t *testing.T) {
	inBubble(t, func(r *rig) {
		_, s, result := fullQueue(r)
		require.NoError(r, s.Unsubscribe(r.ctx))
		require.NoError(r, <-result)
		require.EqualValues(r, 4, r.stats("slow").Dropped)
	})
}

func TestStopTurnsAWaitingPublisherAway(t *testing.T) {
	inBubble(t, func(r *rig) {
		step, _, result := fullQueue(r)
		go func() { _ = r.Stop(r.ctx) }()
		require.ErrorIs(r, <-result, bus.ErrStopped)
		close(step)
		require.NoError(r, r.Stop(r.ctx))
		require.EqualValues(r, 5, r.stats("slow").Handled)
	})
}

func TestPublishWaitsTwoSecondsOrUntilItsContextEnds(t *testing.T) {
	inBubble(t, func(r *rig) {
		began := time.Now()
		_, _, result := fullQueue(r)
		require.ErrorIs(r, <-result, bus.ErrFull)
		require.Equal(r, 2*time.Second, time.Since(began))

		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		err := r.publisher("a").Publish(ctx, 0)
		require.ErrorIs(r, err, bus.ErrFull)
		require.ErrorIs(r, err, context.DeadlineExceeded)
		require.Equal(r, 3*time.Second, time.Since(began))
	})
}

func TestAPublisherHoldingTheHandlersMutexGetsErrFull(t *testing.T) {
	r := newRig(t)
	var shared sync.Mutex
	r.subscribe(r.client("locker", bus.ClientOptions{MaxBacklog: 2}), "a", func(context.Context, bus.Event[int]) error {
		shared.Lock()
		defer shared.Unlock()
		return nil
	})
	require.NoError(t, r.Start(r.ctx))
	ctx, cancel := context.WithTimeout(r.ctx, 10*time.Millisecond)
	defer cancel()

	shared.Lock()
	r.publish("a", 2)
	err := r.publisher("a").Publish(ctx, 2)
	shared.Unlock()
	require.ErrorIs(t, err, bus.ErrFull)
	require.ErrorContains(t, err, `"locker"`)
	r.flush()
}

func TestAHandlerNeverWaitsAtItsOwnFullQueue(t *testing.T) {
	inBubble(t, func(r *rig) {
		p, began := r.publisher("a"), time.Now()
		var refused error
		admitted := 0
		r.subscribe(r.client("c", bus.ClientOptions{MaxBacklog: 3}), "a", func(ctx context.Context, e bus.Event[int]) error {
			for e.Payload == 0 && refused == nil {
				if refused = p.Publish(ctx, 1); refused == nil {
					admitted++
				}
			}
			return nil
		})
		r.publish("a", 1)
		r.flush()
		require.ErrorIs(r, refused, bus.ErrFull)
		require.Equal(r, 5, admitted, "with the running event, twice the limit")
		require.Zero(r, time.Since(began))
	})
}

func TestHeldAndDelayedEventsTakeRoomUntilTheyAreLetGo(t *testing.T) {
	r, db := newRig(t), testenv.SQLite(t)
	r.subscribe(r.client("c", bus.ClientOptions{MaxBacklog: 3}), "a", waitFor(nil))
	p := r.publisher("a")
	require.NoError(t, p.Publish(r.ctx, 0, bus.After(time.Hour)))
	for range 2 {
		require.ErrorIs(t, bus.Transact(r.ctx, db, func(ctx context.Context, _ *sql.Tx) error {
			require.NoError(t, p.Publish(ctx, 1))
			require.NoError(t, p.Publish(ctx, 2))
			return p.Publish(ctx, 3)
		}), bus.ErrFull)
	}
}

func heap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestALargeBacklogTakesNoGoroutinesAndGivesItsMemoryBack(t *testing.T) {
	const events = 500_000
	r, open := newRig(t), make(chan struct{})
	r.subscribe(r.client("slow", bus.ClientOptions{}), "a", waitFor(open))
	require.NoError(t, r.Start(r.ctx))
	goroutines, before := runtime.NumGoroutine(), heap()

	r.publish("a", events)
	require.LessOrEqual(t, runtime.NumGoroutine(), goroutines+2)
	require.Less(t, (heap()-before)/events, 200+8+16, "bytes for each event")
	close(open)
	r.flush()
	require.Less(t, heap()-before, 1<<20)
}

func TestAPublishAllocatesOnceAndADeliveryHardlyAtAll(t *testing.T) {
	const events, subscribers = 10_000, 4
	r := newRig(t)
	for _, name := range []string{"a", "b", "c", "d"} {
		r.subscribe(r.client(name, bus.ClientOptions{}), "a", func(context.Context, bus.Event[int]) error { return nil })
	}
	require.NoError(t, r.Start(r.ctx))
	allocations := testing.AllocsPerRun(3, func() {
		r.publish("a", events)
		r.flush()
	})
	require.Less(t, allocations, events*(1+0.1*subscribers))
}

func TestAClientNearItsLimitOrStuckIsReported(t *testing.T) {
	inBubble(t, func(r *rig) {
		open := make(chan struct{})
		r.subscribe(r.client("slow", bus.ClientOptions{MaxBacklog: 100}), "a", waitFor(open))
		r.publish("a", 79)
		require.Zero(r, r.log.Count("near its backlog limit"))
		r.publish("a", 10)
		require.Equal(r, 1, r.log.Count("near its backlog limit"))

		time.Sleep(29 * time.Second)
		require.False(r, r.stats("slow").Stuck)
		time.Sleep(time.Hour)
		require.Equal(r, 1, r.log.Count("client is stuck"))
		require.Equal(r, bus.Stats{
			Client: "slow", Backlog: 89, OldestAge: time.Hour + 29*time.Second, MaxBacklog: 100, Running: 1, Stuck: true,
		}, r.stats("slow"))
		close(open)
		r.flush()
		require.False(r, r.stats("slow").Stuck)
	})
}

func TestABurstStopsExactlyAtALargeLimit(t *testing.T) {
	const limit = 20_000
	inBubble(t, func(r *rig) {
		r.subscribe(r.client("stuck", bus.ClientOptions{MaxBacklog: limit}), "a", waitFor(nil))
		var accepted atomic.Int64
		var group sync.WaitGroup
		for range 3 {
			p := r.publisher("a")
			group.Go(func() {
				for accepted.Load() < 2*limit && p.Publish(r.ctx, 0) == nil {
					accepted.Add(1)
				}
			})
		}
		group.Wait()
		require.EqualValues(r, limit, accepted.Load())
		require.Equal(r, limit, r.stats("stuck").Backlog)
		require.Equal(r, 1, r.log.Count("near its backlog limit"))
	})
}
