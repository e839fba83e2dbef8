package conformance

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// full makes the first batch have exactly that many events, however the store reads them. Its wait outlasts the case.
func full(size int) []bus.SubscribeOption {
	return []bus.SubscribeOption{bus.BatchSize(size), bus.BatchWait(2 * patience)}
}

func batches() map[string]func(*journal) {
	return map[string]func(*journal){
		"BatchesFillOneAtATimeAndTheFirstEventIsTheCause": func(j *journal) {
			p := j.publisher("out")
			j.subscribeBatch(j.writer(attempts(1)), topic("a"), func(ctx context.Context, events []event) error {
				return errors.Join(j.writeAll(ctx, events), p.Publish(ctx, said(events[0].ID.String())))
			}, full(6)...)
			out := j.listen("listener", "out")
			for _, key := range []string{"k", otherKey, thirdKey} {
				j.queue(topic("a"), key, numbers(0, 1)...)
			}
			if j.fake == nil { // the fake never waits for a batch to fill, so it starts once all is queued
				j.run()
			}
			j.queue(topic("a"), "k", numbers(2, 13)...)
			if j.fake != nil {
				j.start()
			}
			j.flush()
			require.Equal(j, []int{6, 6, 6}, j.batchSizes())
			require.Equal(j, numbers(0, 13), j.rows("k"))
			require.Len(j, out.events(), 3)
			for _, e := range out.events() {
				require.Equal(j, e.Payload.Text, e.Cause.String())
			}
			j.requireCounts(counts{handled: 18})
		},

		"AFailingBatchIsSplitUntilOnlyTheBadEventDies": func(j *journal) {
			p := j.publisher("out")
			j.subscribeBatch(j.writer(attempts(2)), brokenMemos(), func(ctx context.Context, events []event) error {
				for _, e := range events {
					assert.NoError(j, p.Publish(ctx, e.Payload))
				}
				switch {
				case has(events, "error"):
					return errBroken
				case has(events, "panic"):
					panic("boom")
				}
				return j.writeAll(ctx, events)
			})
			out := j.listen("listener", "out")
			j.queue(brokenMemos(), "k", slices.Concat(numbers(0, 19), []string{"error"}, numbers(20, 29))...)
			publishOn(j.world, memoTopic(), wrote("unreadable"))
			j.queue(brokenMemos(), "k", slices.Concat(numbers(30, 32), []string{"panic"}, numbers(33, 39))...)
			j.run()
			require.Equal(j, numbers(0, 39), j.rows("k"))
			require.Equal(j, numbers(0, 39), out.texts())
			require.False(j, slices.ContainsFunc(j.calls.events(), func(e event) bool { return e.Attempt > 1 }))
			j.requireCounts(counts{handled: 40, retried: 2, dead: 3})
		},

		"RetryAfterBringsTheWholeBatchAgain": func(j *journal) {
			var calls atomic.Int64
			j.subscribeBatch(j.writer(attempts(1)), topic("a"), func(ctx context.Context, events []event) error {
				if calls.Add(1) <= 2 {
					return bus.RetryAfter(20*time.Millisecond, errBroken)
				}
				return j.writeAll(ctx, events)
			}, full(8)...)
			j.queue(topic("a"), "k", numbers(0, 3)...)
			j.queue(topic("a"), otherKey, numbers(0, 3)...)
			j.start()
			j.untilHandled(8)
			require.Equal(j, []int{8, 8, 8}, j.batchSizes())
			require.Equal(j, numbers(0, 3), j.rows("k"))
			j.requireCounts(counts{handled: 8, retried: 16})
		},

		"OnceSplitsABatchThatIsPartlyDone": func(j *journal) {
			c := j.writer(attempts(1))
			j.subscribe(c, "single", j.writeOnce)
			j.subscribeBatch(c, topic("a"), func(ctx context.Context, events []event) error {
				_ = j.writeAll(ctx, events) // the bus must notice by itself
				return nil
			})
			ids := []bus.ID{bus.NewID(), bus.NewID(), bus.NewID(), bus.NewID(), bus.NewID()}
			publish := func(name string, numbers ...int) {
				for _, n := range numbers {
					publishOn(j.world, topic(name), said(strconv.Itoa(n)), bus.WithID(ids[n]))
				}
			}
			publish("single", 0, 1)
			publish("a", 2, 0, 3, 4, 1)
			publish("single", 4)
			publish("a", 0, 1, 2, 3, 4)
			j.run()
			require.Equal(j, numbers(0, 4), j.rows("k"))
			j.requireCounts(counts{handled: 13})
		},

		"AnAtMostOnceBatchThatFailsIsDropped": func(j *journal) {
			j.subscribeBatch(j.writer(bus.ClientOptions{AtMostOnce: true}), topic("a"), func(ctx context.Context, events []event) error {
				if has(events, "5") {
					return errBroken
				}
				return j.writeAll(ctx, events)
			}, full(4)...)
			j.queue(topic("a"), "k", numbers(0, 11)...)
			j.run()
			require.Equal(j, []int{4, 4, 4}, j.batchSizes())
			require.Equal(j, append(numbers(0, 3), numbers(8, 11)...), j.rows("k"))
			j.requireCounts(counts{handled: 8, dropped: 4})
		},

		"AnUnreadableEventDropsNoOtherOfAnAtMostOnceBatch": func(j *journal) {
			j.subscribeBatch(j.writer(bus.ClientOptions{AtMostOnce: true}), brokenMemos(), j.writeAll)
			j.queue(brokenMemos(), "k", "0", "1")
			publishOn(j.world, memoTopic(), wrote("unreadable"))
			j.queue(brokenMemos(), "k", numbers(2, 7)...)
			j.start()
			j.until("each event is counted", func() bool {
				s := j.stats("c")
				return s.Handled+s.Dropped >= 9
			})
			j.flush()
			require.Equal(j, numbers(0, 7), j.calls.texts())
			j.requireCounts(counts{handled: 8, dropped: 1})
		},

		"AWaitEndsForTheKeysOtherEventAndAtStop": func(j *journal) {
			c := j.writer(attempts(1))
			j.subscribeBatch(c, topic("a"), j.writeAll, full(100)...)
			j.subscribe(c, "plain", j.writeOnce)
			j.start()
			j.queue(topic("a"), "k", "0", "1")
			j.queue(topic("plain"), "k", "2")
			j.flush()
			require.Equal(j, numbers(0, 2), j.rows("k"))

			j.queue(topic("a"), "k", "3", "4")
			<-j.soon().Done() // time in which the wait begins
			require.NoError(j, j.bus.Stop(j.ctx))
			if j.durable {
				j.reopen()
				j.subscribeBatch(j.writer(attempts(1)), topic("a"), j.writeAll)
				j.start()
				j.until("the batch has come", func() bool { return len(j.rows("k")) == 5 })
			}
			require.Equal(j, numbers(0, 4), j.rows("k"))
		},
	}
}
