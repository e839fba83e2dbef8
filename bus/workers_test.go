package bus_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// These tests are about a client with several workers, in memory. Each topic is one key.

const longBacklog = 2000

func TestAKeyBehindALongBacklogRunsAfterResume(t *testing.T) {
	inBubble(t, func(r *rig) {
		c := r.client("c", bus.ClientOptions{Workers: 4})
		r.subscribe(c, "slow", func(ctx context.Context, e bus.Event[int]) error {
			if e.Attempt == 1 {
				return errBroken
			}
			return waitFor(nil)(ctx, e)
		})
		r.subscribe(c, "other", collect(new([]int)))
		r.publish("slow", longBacklog)
		synctest.Wait()
		require.NoError(r, r.Pause(r.ctx, "c"))
		time.Sleep(time.Second) // the retry falls due
		r.publish("other", 1)
		require.NoError(r, r.Resume(r.ctx, "c"))
		synctest.Wait()
		require.EqualValues(r, 1, r.stats("c").Handled)
	})
}

func TestAKeyBehindALongBacklogTakesTheWorkerThatARetryFrees(t *testing.T) {
	inBubble(t, func(r *rig) {
		c := r.client("c", bus.ClientOptions{Workers: 2})
		r.subscribe(c, "failing", func(context.Context, bus.Event[int]) error { return errBroken })
		r.subscribe(c, "slow", waitFor(nil))
		r.subscribe(c, "other", collect(new([]int)))
		r.publish("failing", longBacklog)
		r.publish("slow", longBacklog)
		r.publish("other", 1)
		synctest.Wait()
		require.EqualValues(r, 1, r.stats("c").Handled)
	})
}

func TestUnsubscribeLeavesTheRestOfABusyKeyInOrder(t *testing.T) {
	inBubble(t, func(r *rig) {
		c := r.client("c", bus.ClientOptions{Workers: 2, Retry: bus.Retry{Min: time.Hour}})
		oneKey := func(int) string { return "key" }
		failing, kept := bus.NewTopic[int]("failing").KeyedBy(oneKey), bus.NewTopic[int]("kept").KeyedBy(oneKey)
		ended, err := bus.Subscribe(r.ctx, c, failing, func(context.Context, bus.Event[int]) error { return errBroken })
		require.NoError(r, err)
		var got, want []int
		_, err = bus.Subscribe(r.ctx, c, kept, collect(&got))
		require.NoError(r, err)
		for i := range longBacklog {
			for _, topic := range []bus.Topic[int]{failing, kept} {
				p, err := bus.NewPublisher(r.producer, topic)
				require.NoError(r, err)
				require.NoError(r, p.Publish(r.ctx, i))
				synctest.Wait()
			}
			want = append(want, i)
		}
		require.NoError(r, ended.Unsubscribe(r.ctx))
		r.flush()
		require.Equal(r, want, got)
		require.EqualValues(r, longBacklog, r.stats("c").Dropped)
	})
}

func TestABacklogBehindAStuckKeyStaysSmallForEachSubscriber(t *testing.T) {
	const events, subscribers = 50_000, 10
	inBubble(t, func(r *rig) {
		for i := range subscribers {
			r.subscribe(r.client(fmt.Sprint("c", i), bus.ClientOptions{Workers: 4}), "a", waitFor(nil))
		}
		before := heap()
		r.publish("a", events)
		synctest.Wait()
		require.Less(r, (heap()-before)/events, 200+8+16*subscribers, "bytes for each event")
	})
}
