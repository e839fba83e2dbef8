package bus_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func TestByDefaultAnEventGetsEightAttemptsEverFurtherApart(t *testing.T) {
	inBubble(t, func(r *rig) {
		var times []time.Time
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", func(context.Context, bus.Event[int]) error {
			times = append(times, time.Now())
			return errBroken
		})
		r.publish("a", 1)
		r.flush()
		require.Len(r, times, 8)
		for i := range 7 {
			wait, least := times[i+1].Sub(times[i]), 100*time.Millisecond<<i
			require.True(r, least <= wait && wait <= least*5/4, "wait %d is %v", i, wait)
		}
		require.Equal(r, 7, r.log.Count("will retry"))
		require.Equal(r, 1, r.log.Count("dead letter"))
		require.Equal(r, 8, r.log.Count(errBroken.Error()))
	})
}

func TestForeverNeverGivesUpNorWaitsPastMax(t *testing.T) {
	inBubble(t, func(r *rig) {
		last := time.Now()
		r.subscribe(r.client("c", bus.ClientOptions{Retry: bus.Retry{Attempts: bus.Forever}}), "a", func(_ context.Context, e bus.Event[int]) error {
			if wait := time.Since(last); e.Attempt > 10 && (wait < 7*time.Second || wait > 10*time.Second) {
				r.Errorf("attempt %d came after %v", e.Attempt, wait)
			}
			if last = time.Now(); e.Attempt < 200 {
				return errBroken
			}
			return nil
		})
		r.publish("a", 1)
		r.flush()
		require.Equal(r, bus.Stats{Client: "c", MaxBacklog: 1 << 20, Handled: 1, Retried: 199}, r.stats("c"))
	})
}

func TestAttemptsNeverOverlapThoughAHandlerIgnoresItsTimeout(t *testing.T) {
	inBubble(t, func(r *rig) {
		began := time.Now()
		options := bus.ClientOptions{Workers: 4, Timeout: time.Second, Retry: bus.Retry{Attempts: 2}}
		r.subscribe(r.client("c", options), "a", func(ctx context.Context, _ bus.Event[int]) error {
			time.Sleep(time.Minute)
			return ctx.Err()
		})
		r.publish("a", 1)
		r.flush()
		require.Greater(r, time.Since(began), 2*time.Minute)
	})
}

func TestUnsubscribeDropsAnEventThatAwaitsItsRetry(t *testing.T) {
	inBubble(t, func(r *rig) {
		began, c := time.Now(), r.client("c", bus.ClientOptions{Retry: bus.Retry{Min: time.Hour}})
		s := r.subscribe(c, "a", func(context.Context, bus.Event[int]) error { return errBroken })
		var seen []int
		r.subscribe(c, "b", collect(&seen))
		r.publish("a", 2)
		r.publish("b", 1)
		synctest.Wait()
		require.NoError(r, s.Unsubscribe(r.ctx))
		r.flush()
		require.Len(r, seen, 1)
		require.EqualValues(r, 2, r.stats("c").Dropped)
		require.Zero(r, time.Since(began))
	})
}

func TestAwkwardErrorsBecomeBoundedDeadLetters(t *testing.T) {
	inBubble(t, func(r *rig) {
		var nilInside *fs.PathError // its Error and Unwrap methods panic
		failures := []error{nilInside, errors.New(strings.Repeat("é", 1<<20))}
		r.subscribe(r.client("c", bus.ClientOptions{Retry: bus.Retry{Attempts: 2}}), "a", func(_ context.Context, e bus.Event[int]) error {
			return failures[e.Payload]
		})
		r.publish("a", 2)
		r.flush()
		letters, err := r.DeadLetters(r.ctx, "c", bus.Page{})
		require.NoError(r, err)
		require.Len(r, letters, 2)
		require.Less(r, len(letters[1].Error), 17<<10)
	})
}

func TestDeadLettersComeAHundredAtATime(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", func(context.Context, bus.Event[int]) error { return bus.Permanent(errBroken) })
		r.publish("a", 250)
		r.flush()
		var page bus.Page
		for i, want := range []int{100, 100, 50} {
			letters, err := r.DeadLetters(r.ctx, "c", page)
			require.NoError(r, err)
			require.Len(r, letters, want)
			require.Equal(r, fmt.Sprint(100*i), string(letters[0].Payload))
			page.After = letters[want-1].Position
		}
		letters, err := r.DeadLetters(r.ctx, "c", page)
		require.NoError(r, err)
		require.Empty(r, letters)
		for _, limit := range []int{-1, 10_001} {
			_, err := r.DeadLetters(r.ctx, "c", bus.Page{Limit: limit})
			require.ErrorContains(r, err, "use 1 to 10000")
		}
	})
}
