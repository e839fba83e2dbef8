package bus_test

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// longestPolicy is the most that the default policy takes to give up: seven waits, with all their jitter.
const longestPolicy = 12700 * time.Millisecond * 5 / 4

// keyed subscribes client "c" to numbers that have that many keys, and returns a function that publishes from..to-1.
func (r *rig) keyed(options bus.ClientOptions, keys int, fails func(n int) bool) (publish func(from, to int)) {
	topic := bus.NewTopic[int]("a").KeyedBy(func(n int) string { return strconv.Itoa(n % keys) })
	_, err := bus.Subscribe(r.ctx, r.client("c", options), topic, func(_ context.Context, e bus.Event[int]) error {
		if fails(e.Payload) {
			return errBroken
		}
		return nil
	})
	require.NoError(r, err)
	p, err := bus.NewPublisher(r.producer, topic)
	require.NoError(r, err)
	return func(from, to int) {
		for n := from; n < to; n++ {
			if err := p.Publish(r.ctx, n); err != nil {
				r.Fatal(err)
			}
		}
		synctest.Wait()
	}
}

func TestAnOutageDoesNotBurnTheBacklog(t *testing.T) {
	const events = 100_000
	for _, c := range []struct{ workers, keys int }{{2, events}, {2, 10}, {32, 1000}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			inBubble(t, func(r *rig) {
				mended := time.Now().Add(10 * time.Minute)
				r.keyed(bus.ClientOptions{Workers: c.workers}, c.keys, func(int) bool { return time.Now().Before(mended) })(0, events)
				time.Sleep(time.Until(mended) - time.Second)
				require.True(r, r.stats("c").Probing)
				require.Equal(r, 1, strings.Count(r.log.String(), "only as probes"))

				r.flush()
				s := r.stats("c")
				require.LessOrEqual(r, s.Dead, 60*c.workers)
				require.EqualValues(r, events-s.Dead, s.Handled)
				require.False(r, s.Probing)
				require.Less(r, time.Since(mended), 10*time.Second, "full speed comes with the first success")
			})
		})
	}
}

func TestAnOutageDoesNotBurnEventsThatComeBackFromRetryAfter(t *testing.T) {
	inBubble(t, func(r *rig) {
		start, topic := time.Now(), bus.NewTopic[int]("a").KeyedBy(strconv.Itoa)
		_, err := bus.Subscribe(r.ctx, r.client("c", bus.ClientOptions{Workers: 2}), topic, func(context.Context, bus.Event[int]) error {
			if time.Since(start) < time.Minute {
				return bus.RetryAfter(time.Minute, errBroken)
			}
			return errBroken
		})
		require.NoError(r, err)
		p, err := bus.NewPublisher(r.producer, topic)
		require.NoError(r, err)
		for n := range 200 {
			require.NoError(r, p.Publish(r.ctx, n))
		}
		time.Sleep(2 * time.Minute)
		require.Less(r, r.stats("c").Dead, 40)
	})
}

func TestScatteredBadKeysDelayNoOthers(t *testing.T) {
	inBubble(t, func(r *rig) {
		publish := r.keyed(bus.ClientOptions{Workers: 2}, 1<<30, func(n int) bool { return n%100 == 50 })
		publish(0, 10_000)
		require.EqualValues(r, 9900, r.stats("c").Handled)

		time.Sleep(5 * time.Second) // in which only the bad keys run, and all fail
		s := r.stats("c")
		require.Equal(r, 100, s.Waiting)
		require.False(r, s.Probing)
	})
}

func TestBadKeysWithManyEventsDelayNoLaterOnes(t *testing.T) {
	inBubble(t, func(r *rig) {
		const keys, queued, bad = 1000, 5000, 250
		publish := r.keyed(bus.ClientOptions{Workers: 2}, keys, func(n int) bool { return n%20 == 10 || n == queued+19 })
		publish(0, queued)
		for n := range 5 {
			time.Sleep(20 * time.Second) // in which only the bad keys' next events run, so the client probes
			publish(queued+n, queued+n+1)
			require.EqualValues(r, queued-bad+n+1, r.stats("c").Handled)
		}

		time.Sleep(20 * time.Second)
		publish(queued+19, queued+20) // takes the extra probe, and fails
		publish(queued+5, queued+6)
		time.Sleep(30 * time.Second)
		require.EqualValues(r, queued-bad+6, r.stats("c").Handled)
	})
}

func TestProbesFindTheGoodEventsAroundARunOfBadOnes(t *testing.T) {
	for name, c := range map[string]struct {
		goodFrom, goodTo int
		within           time.Duration
	}{
		"after it":        {500, 1000, time.Millisecond},
		"early inside it": {18, 23, 10 * longestPolicy},
		"in its middle":   {100, 900, 40 * longestPolicy},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(r *rig) {
				options := bus.ClientOptions{Workers: 2, Retry: bus.Retry{Attempts: bus.Forever, Min: time.Hour}}
				publish := r.keyed(options, 1<<30, func(n int) bool { return n < c.goodFrom || n >= c.goodTo })
				require.NoError(r, r.Pause(r.ctx, "c"))
				publish(0, 1000)
				require.NoError(r, r.Resume(r.ctx, "c"))
				time.Sleep(c.within)
				require.EqualValues(r, c.goodTo-c.goodFrom, r.stats("c").Handled)
			})
		})
	}
}

func TestEventsThatAllFailDieAsSoonAsIfEachKeptItsWorker(t *testing.T) {
	const workers, rounds = 4, 50
	for name, c := range map[string]struct {
		retry bus.Retry
		round time.Duration
	}{
		"by default":          {bus.Retry{}, longestPolicy},
		"with a quick policy": {bus.Retry{Attempts: 3, Min: time.Millisecond, Max: time.Millisecond}, 2 * time.Millisecond},
		"with one attempt":    {bus.Retry{Attempts: 1}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(r *rig) {
				r.keyed(bus.ClientOptions{Workers: workers, Retry: c.retry}, 1<<30, func(int) bool { return true })(0, workers*rounds)
				for round := 1; round <= rounds; round++ {
					time.Sleep(c.round)
					synctest.Wait()
					require.GreaterOrEqual(r, r.stats("c").Dead, workers*round)
				}
				require.False(r, r.stats("c").Probing, "nothing is left to probe with")
			})
		})
	}
}

func TestEventsThatAllFailSlowlyDieAsFastAsIfEachKeptItsWorker(t *testing.T) {
	const workers, attempt = 2, 5 * time.Second
	inBubble(t, func(r *rig) {
		mended := time.Now().Add(time.Hour)
		defer r.flush()
		r.keyed(bus.ClientOptions{Workers: workers}, 1<<30, func(int) bool {
			if !time.Now().Before(mended) {
				return false
			}
			time.Sleep(attempt)
			return true
		})(0, 1000)
		time.Sleep(time.Hour)
		require.GreaterOrEqual(r, r.stats("c").Dead, workers*int(time.Hour/(8*attempt+longestPolicy)))
	})
}

func TestAProbeThatIsGivenUpMakesWayForTheNext(t *testing.T) {
	inBubble(t, func(r *rig) {
		var mended atomic.Bool
		r.keyed(bus.ClientOptions{Workers: 2}, 1<<30, func(int) bool { return !mended.Load() })(0, 50)
		waiting, err := r.WaitingEvents(r.ctx, "c", bus.Page{})
		require.NoError(r, err)
		var ids []bus.ID
		for _, e := range waiting {
			ids = append(ids, e.ID)
		}
		mended.Store(true)
		_, err = r.GiveUp(r.ctx, "c", ids...)
		require.NoError(r, err)
		synctest.Wait()
		require.Zero(r, r.stats("c").Backlog)
	})
}

func TestAKeyThatAlwaysFailsIsNoOutage(t *testing.T) {
	inBubble(t, func(r *rig) {
		publish := r.keyed(bus.ClientOptions{Workers: 2}, 2, func(n int) bool { return n%2 == 0 })
		for n := range 100 {
			publish(2*n, 2*n+1)
		}
		time.Sleep(10 * time.Minute)
		require.False(r, r.stats("c").Probing)
		publish(1, 2)
		require.EqualValues(r, 1, r.stats("c").Handled)
	})
}

func TestSlowRetriesLeaveNewEventsTheirTurn(t *testing.T) {
	inBubble(t, func(r *rig) {
		var good atomic.Int64
		var mended atomic.Bool
		defer r.flush()
		defer mended.Store(true)
		options := bus.ClientOptions{Workers: 2, Retry: bus.Retry{Attempts: bus.Forever, Max: time.Second}}
		publish := r.keyed(options, 1<<30, func(n int) bool {
			if n >= 10 {
				good.Add(1)
				return false
			}
			time.Sleep(time.Second) // so some retry is always due
			return !mended.Load()
		})
		publish(0, 10)
		time.Sleep(time.Minute)
		publish(10, 20)
		time.Sleep(10 * time.Second)
		require.EqualValues(r, 10, good.Load())
	})
}

func TestOneWorkerInMemoryKeepsOneOrderThroughARetryAfter(t *testing.T) {
	inBubble(t, func(r *rig) {
		var got []int
		c, due := r.client("c", bus.ClientOptions{}), time.Now().Add(time.Minute)
		r.subscribe(c, "a", func(context.Context, bus.Event[int]) error {
			if time.Now().Before(due) {
				return bus.RetryAfter(time.Until(due), errBroken)
			}
			got = append(got, -1)
			return nil
		})
		r.subscribe(c, "b", collect(&got))
		r.publish("a", 1)
		r.publish("b", 2)
		r.flush()
		require.Equal(r, []int{-1, 0, 1}, got)
		require.Equal(r, due, time.Now())
	})
}

func TestNoNewKeyStartsWhileTheMostKeysWait(t *testing.T) {
	const limit = 131_072
	synctest.Test(t, func(t *testing.T) {
		b, err := bus.New(bus.Options{Logger: slog.New(slog.DiscardHandler)}) // a line for each event would take most of the time
		require.NoError(t, err)
		r := &rig{T: t, Bus: b, ctx: t.Context()}
		require.NoError(r, r.Start(r.ctx))
		defer func() { require.NoError(r, r.Stop(r.ctx)) }()
		due := time.Now().Add(time.Minute)
		topic := bus.NewTopic[int]("a").KeyedBy(strconv.Itoa)
		_, err = bus.Subscribe(r.ctx, r.client("c", bus.ClientOptions{Workers: 2}), topic, func(context.Context, bus.Event[int]) error {
			if time.Now().Before(due) {
				return bus.RetryAfter(time.Minute, errBroken)
			}
			return nil
		})
		require.NoError(r, err)
		p, err := bus.NewPublisher(r.client("producer", bus.ClientOptions{}), topic)
		require.NoError(r, err)
		for n := range limit + 100 {
			require.NoError(r, p.Publish(r.ctx, n))
		}
		synctest.Wait()
		require.InDelta(r, limit, r.stats("c").Waiting, 1)
		r.flush()
		require.EqualValues(r, limit+100, r.stats("c").Handled)
	})
}
