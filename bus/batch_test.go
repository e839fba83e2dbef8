package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// handleBatches subscribes a handler that applies its events with Once, and calls then for each.
func (r *groupRig) handleBatches(then handler, options ...bus.SubscribeOption) *bus.Subscription {
	s, err := bus.SubscribeBatch(r.ctx, r.c, keyed, func(ctx context.Context, events []bus.Event[int]) error {
		var numbers []int
		for _, e := range events {
			numbers = append(numbers, e.Payload)
		}
		r.mu.Lock()
		r.groups = append(r.groups, numbers)
		r.mu.Unlock()
		return bus.Once(ctx, r.db, func(ctx context.Context, _ *sql.Tx) error {
			for _, e := range events {
				if err := errors.Join(r.applied.Publish(ctx, e.Payload), then(ctx, e)); err != nil {
					return err
				}
			}
			return nil
		})
	}, options...)
	require.NoError(r, err)
	return s
}

// overKeys returns n numbers that all have different keys.
func overKeys(n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, 100*i)
	}
	return numbers
}

func TestABatchHasWhatIsQueuedUpToItsSize(t *testing.T) {
	withGroups(t, bus.ClientOptions{}, func(r *groupRig) {
		r.handleBatches(noMore)
		began := time.Now()
		r.run(upTo(1100)...)
		require.Equal(r, []int{500, 500, 100}, r.sizes())
		require.Zero(r, time.Since(began))
	})
}

func TestOneBatchFillsUntilItsWaitEnds(t *testing.T) {
	for range 20 { // the workers race for the first events
		onBothSchedulers(t, func(r *groupRig) {
			r.handleBatches(noMore, bus.BatchWait(time.Minute))
			r.queue(overKeys(4)...)
			began := time.Now()
			require.NoError(r, r.Start(r.ctx))
			time.Sleep(30 * time.Second)
			r.queue(1, 500)
			r.flush()
			require.Equal(r, []int{6}, r.sizes())
			require.Equal(r, time.Minute, time.Since(began))
		})
	}
}

func TestAWaitEndsEarly(t *testing.T) {
	for name, c := range map[string]struct {
		cause            func(*groupRig, *bus.Subscription)
		handled, dropped uint64
	}{
		"when it is full": {cause: func(r *groupRig, _ *bus.Subscription) { r.queue(200) }, handled: 3},
		"at Stop":         {cause: func(r *groupRig, _ *bus.Subscription) { require.NoError(r, r.Stop(r.ctx)) }, handled: 2},
		"at Unsubscribe":  {cause: func(r *groupRig, s *bus.Subscription) { require.NoError(r, s.Unsubscribe(r.ctx)) }, dropped: 2},
		"at Pause": {handled: 3, cause: func(r *groupRig, _ *bus.Subscription) {
			require.NoError(r, r.Pause(r.ctx, "c"))
			r.queue(200)
			time.Sleep(time.Second)
			require.Empty(r, r.sizes())
			require.NoError(r, r.Resume(r.ctx, "c"))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onBothSchedulers(t, func(r *groupRig) {
				s := r.handleBatches(noMore, bus.BatchSize(3), bus.BatchWait(time.Minute))
				r.queue(0, 100)
				began := time.Now()
				require.NoError(r, r.Start(r.ctx))
				synctest.Wait()
				c.cause(r, s)
				time.Sleep(time.Second)
				stats := r.stats("c")
				require.Equal(r, []uint64{c.handled, c.dropped, 0}, []uint64{stats.Handled, stats.Dropped, uint64(stats.Backlog)})
				require.Less(r, time.Since(began), time.Minute)
			})
		})
	}
}

func TestAWaitingBatchHoldsUpNoOtherTopic(t *testing.T) {
	onBothSchedulers(t, func(r *groupRig) {
		r.handleBatches(noMore, bus.BatchWait(time.Minute))
		r.subscribe(r.c, "other", func(ctx context.Context, _ bus.Event[int]) error { return r.applied.Publish(ctx, -1) })
		r.queue(0)
		require.NoError(r, r.Start(r.ctx))
		synctest.Wait()
		r.publish("other", 1)
		time.Sleep(time.Second)
		synctest.Wait()
		require.Contains(r, r.committed, -1)
	})
}

func TestTheBadEventOfABatchIsFoundInFewCalls(t *testing.T) {
	for _, bad := range []int{0, 333, 499} {
		withGroups(t, bus.ClientOptions{Retry: bus.Retry{Attempts: 1}}, func(r *groupRig) {
			r.handleBatches(func(_ context.Context, e bus.Event[int]) error {
				if e.Payload == bad {
					return errBroken
				}
				return nil
			})
			r.run(upTo(500)...)
			require.Equal(r, slices.Delete(upTo(500), bad, bad+1), r.committed)
			require.LessOrEqual(r, len(r.groups), 20)
		})
	}
}

func TestAnOutageCostsAboutOneCallForEachAttempt(t *testing.T) {
	for _, workers := range []int{1, 4} {
		withGroups(t, bus.ClientOptions{Workers: workers, Retry: bus.Retry{Attempts: bus.Forever}}, func(r *groupRig) {
			over := time.Now().Add(5 * time.Minute)
			r.handleBatches(func(context.Context, bus.Event[int]) error {
				if time.Now().Before(over) {
					return errBroken
				}
				return nil
			})
			r.queue(overKeys(3000)...)
			require.NoError(r, r.Start(r.ctx))
			time.Sleep(time.Until(over) - time.Second)
			synctest.Wait()
			calls := len(r.sizes())
			require.LessOrEqual(r, calls, int(r.stats("c").Retried)+10*workers)

			r.flush()
			require.Len(r, r.committed, 3000)
			require.Greater(r, slices.Max(r.sizes()[calls:]), 200, "batches grow again")
		})
	}
}

func TestABatchThatIsDoneHereAndThereCostsFewCallsForEachEvent(t *testing.T) {
	withGroups(t, bus.ClientOptions{Retry: bus.Retry{Attempts: 1}}, func(r *groupRig) {
		r.handleBatches(noMore)
		p, err := bus.NewPublisher(r.producer, keyed)
		require.NoError(r, err)
		var ids []bus.ID
		for n := range 500 {
			ids = append(ids, bus.NewID())
			if n%2 == 0 {
				require.NoError(r, p.Publish(r.ctx, n, bus.WithID(ids[n])))
			}
		}
		r.run()
		require.NoError(r, r.Pause(r.ctx, "c"))
		for n, id := range ids {
			require.NoError(r, p.Publish(r.ctx, n, bus.WithID(id)))
		}
		r.run()
		require.Equal(r, upTo(500), slices.Sorted(slices.Values(r.committed)))
		require.Less(r, len(r.groups), 1000)
	})
}

func TestAnAtMostOnceBatchIsNeverCalledAgain(t *testing.T) {
	withGroups(t, bus.ClientOptions{AtMostOnce: true}, func(r *groupRig) {
		r.handleBatches(noMore)
		p, err := bus.NewPublisher(r.producer, keyed)
		require.NoError(r, err)
		id := bus.WithID(bus.NewID())
		require.NoError(r, p.Publish(r.ctx, 0, id))
		r.run()
		require.NoError(r, r.Pause(r.ctx, "c"))
		require.NoError(r, p.Publish(r.ctx, 0, id))
		r.run(1)
		require.Equal(r, [][]int{{0}, {0, 1}}, r.groups)
		require.EqualValues(r, 2, r.stats("c").Dropped)
	})
}

func TestABatchSurvivesAnyWayOfFailing(t *testing.T) {
	var unusable *fs.PathError // its methods panic
	for name, fail := range map[string]func() error{
		"Goexit":                        func() error { runtime.Goexit(); return nil },
		"an unusable error":             func() error { return unusable },
		"a panic with an unusable one":  func() error { panic(unusable) },
		"a RetryAfter that is for ever": func() error { return bus.Permanent(bus.RetryAfter(time.Hour, errBroken)) },
	} {
		t.Run(name, func(t *testing.T) {
			onBothSchedulers(t, func(r *groupRig) {
				r.handleBatches(func(_ context.Context, e bus.Event[int]) error {
					if e.Payload == 2 {
						return fail()
					}
					return nil
				})
				r.run(upTo(5)...)
				require.Equal(r, []int{0, 1, 3, 4}, r.committed)
				require.Equal(r, 1, r.stats("c").Dead)
			}, around(func(ctx context.Context, e bus.Event[any], next bus.Handler) error { return next(ctx, e) }))
		})
	}
}

func TestMiddlewareHasTheSameResultInABatchAsWithOnce(t *testing.T) {
	requireSameAsOnce(t, func(r *groupRig) { r.handleBatches(awkwardResult) },
		"records failures", // it sees each failure of a batch
	)
}

func TestMiddlewareWrapsEachEventAndSeesTheBatchsOutcome(t *testing.T) {
	var deferred, handled atomic.Int64
	observe := around(func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
		err := next(ctx, e)
		if errors.Is(err, errBroken) {
			deferred.Add(1)
		} else if assert.NoError(t, err) {
			handled.Add(1)
		}
		return err
	})
	withGroups(t, bus.ClientOptions{}, func(r *groupRig) {
		r.handleBatches(func(context.Context, bus.Event[int]) error {
			if deferred.Load() == 0 {
				return bus.RetryAfter(time.Second, errBroken)
			}
			return nil
		})
		r.run(upTo(100)...)
		require.Equal(r, []int{100, 100}, r.sizes())
		require.Equal(r, []int64{100, 100}, []int64{deferred.Load(), handled.Load()})
	}, observe)
}

func TestMiddlewareThatLocksAroundEachEventDoesNotHangABatch(t *testing.T) {
	var lock chan struct{} // a bubble's clock stands still for a sync.Mutex
	exclusive := around(func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
		lock <- struct{}{}
		defer func() { <-lock }()
		return next(ctx, e)
	})
	onBothSchedulers(t, func(r *groupRig) {
		lock = make(chan struct{}, 1)
		r.handleBatches(noMore)
		r.run(upTo(5)...)
		require.Equal(r, upTo(5), r.committed)
		require.Equal(r, 1, r.log.Count("a middleware waits"))
	}, exclusive)
}

func TestBadBatchOptionsAreRefused(t *testing.T) {
	withGroups(t, bus.ClientOptions{}, func(r *groupRig) {
		for want, option := range map[string]bus.SubscribeOption{
			"BatchSize of 0; use 1 to 10000": bus.BatchSize(0),
			"BatchSize of 10001":             bus.BatchSize(10_001),
			"BatchWait of -1s; use 0 to 5m":  bus.BatchWait(-time.Second),
			"BatchWait of 1h":                bus.BatchWait(time.Hour),
		} {
			_, err := bus.SubscribeBatch(r.ctx, r.c, keyed, new(ledger).enterAll, option)
			require.ErrorContains(r, err, want)
			_, err = r.Register(bus.NewManifest("ledger", bus.SubscribesBatch(keyed, (*ledger).enterAll, option)))
			require.ErrorContains(r, err, want)
		}
		_, err := bus.Subscribe(r.ctx, r.c, keyed, noMore, bus.BatchSize(5))
		require.ErrorContains(r, err, "use SubscribeBatch")
		_, err = bus.SubscribeBatch(r.ctx, r.c, keyed, nil)
		require.ErrorContains(r, err, "handler")
	})
}
