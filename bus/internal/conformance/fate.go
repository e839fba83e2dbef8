package conformance

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

// states is what became of an event, by client.
type states = map[string]driver.State

func (w *world) tracer() driver.Tracer { return observe.Of(w.bus).Store.(driver.Tracer) }

// publishEach sends an event of the topic "a" for each text, which is also its key.
func (w *world) publishEach(texts ...string) {
	w.Helper()
	for _, text := range texts {
		w.publishKeyed(text, text)
	}
}

// fates returns, by client, what became of the one event that has the key. It is empty until that is released.
func (w *world) fates(key string) map[string]driver.Fate {
	w.Helper()
	found := w.lookUp(driver.KeyTerm(key), 10)
	byID, err := w.tracer().Fates(w.ctx, found.Events)
	require.NoError(w, err)
	require.LessOrEqual(w, len(byID), 1)
	byClient := map[string]driver.Fate{}
	for _, fates := range byID {
		for _, fate := range fates {
			require.NotContains(w, byClient, fate.Client)
			byClient[fate.Client] = fate
		}
	}
	return byClient
}

// requireStates must hold at once. Call it after flush, or after a restart.
func (w *world) requireStates(key string, want states) {
	w.Helper()
	got := states{}
	for client, fate := range w.fates(key) {
		got[client] = fate.State
	}
	require.Equal(w, want, got, key)
}

// untilState waits for the event's state at the client "c", which must not pass through Handled on its way.
func (w *world) untilState(key string, want driver.State) (fate driver.Fate) {
	w.Helper()
	w.until(key+" has the state "+strconv.Itoa(int(want)), func() bool {
		fate = w.fates(key)["c"]
		require.True(w, fate.State != driver.Handled || want == driver.Handled, "%s shows as handled", key)
		return fate.State == want
	})
	return fate
}

func failWith(text string) handler {
	return func(context.Context, event) error { return bus.Permanent(errors.New(text)) }
}

// fates has the cases about what a durable store tells of an event's end.
func fates() map[string]func(*world) {
	return map[string]func(*world){
		"ADiscardIsKnownAfterARestart": func(w *world) {
			w.handle("c", bus.ClientOptions{}, "a", (&picky{}).handle)
			w.listen("other", "a")
			w.listen("unrelated", "b")
			w.start()
			w.publishEach("bad", "good")
			w.flush()
			before := time.Now().Truncate(time.Millisecond)
			w.act(w.bus.Discard, 1, w.dead("c")[0].ID)

			w.reopen()
			w.requireStates("bad", states{"c": driver.Discarded, "other": driver.Handled})
			w.requireStates("good", states{"c": driver.Handled, "other": driver.Handled})
			fate := w.fates("bad")["c"]
			require.Equal(w, errBroken.Error(), fate.Error)
			require.WithinRange(w, fate.At, before, time.Now())
		},

		"LaterEventsAreHandledWhileOneHangsOrRetries": func(w *world) {
			g, snoozing := w.gate(), &later{}
			w.handle("c", bus.ClientOptions{Workers: 2}, "a", func(ctx context.Context, e event) error {
				if e.Payload.Text == "hangs" {
					return g.handle(ctx, e)
				}
				return snoozing.handle(ctx, e)
			})
			w.start()
			w.publishEach("hangs", "later", "next") // these are in three partitions
			receive(w, g.entered)

			other := w.anotherProcess()
			other.untilState("next", driver.Handled)
			other.requireStates("hangs", states{"c": driver.Waiting})
			fate := other.untilState("later", driver.Retrying)
			require.Contains(w, fate.Error, errBroken.Error())
			require.WithinDuration(w, time.Now().Add(time.Hour), fate.At, 10*time.Minute)
			g.open()
		},

		"ARedriveInAnotherProcessReplacesTheError": func(w *world) {
			w.handle("c", bus.ClientOptions{}, "a", failWith("550"))
			w.start()
			w.publishEach("x")
			w.flush()

			w.reopen()
			w.handle("c", bus.ClientOptions{}, "a", failWith("552"))
			w.redriveAll("c", 1)
			w.requireStates("x", states{"c": driver.Waiting})
			w.start()
			w.flush()

			w.reopen()
			fate := w.fates("x")["c"]
			require.Equal(w, []any{driver.Dead, "552", 1}, []any{fate.State, fate.Error, fate.Attempts})
			w.listen("c", "a")
			w.start()
			w.redriveAll("c", 1)
			w.flush()

			w.reopen()
			fate = w.fates("x")["c"]
			require.Equal(w, []any{driver.Handled, ""}, []any{fate.State, fate.Error})
			require.NotZero(w, fate.RedrivenAt)
		},

		"AnEventFromBeforeTheSubscriptionIsHandledOnlyByAReplay": func(w *world) {
			w.listen("first", "a")
			w.start()
			w.publishEach("early")
			w.flush()
			w.listen("c", "a")
			w.listenToAll("everything", bus.FromOldest())
			w.publishEach("late")
			w.flush()
			w.requireStates("early", states{"first": driver.Handled, "c": driver.NotSubscribed, "everything": driver.Handled})
			w.requireStates("late", states{"first": driver.Handled, "c": driver.Handled, "everything": driver.Handled})

			require.NoError(w, w.bus.Replay(w.ctx, "c", time.Time{}))
			w.flush()
			require.Equal(w, driver.Handled, w.fates("early")["c"].State)
		},

		"AReplayEndsADiscard": func(w *world) {
			mend, _ := w.failUntilMended("c", "a")
			w.start()
			w.publishEach("x")
			w.flush()
			w.act(w.bus.Discard, 1, w.dead("c")[0].ID)
			mend()
			require.NoError(w, w.bus.Replay(w.ctx, "c", time.Time{}))
			w.flush()
			w.requireStates("x", states{"c": driver.Handled})
		},

		"UnsubscribeDropsWhatIsQueuedAndLeavesAGap": func(w *world) {
			c, r := w.client("c", bus.ClientOptions{}), &recorder{}
			subscription := w.subscribe(c, "a", r.record)
			w.start()
			w.publishEach("handled")
			w.flush()
			require.NoError(w, w.bus.Pause(w.ctx, "c"))
			w.publishEach("queued")
			require.NoError(w, subscription.Unsubscribe(w.ctx))
			w.publishEach("between")
			w.subscribe(c, "a", r.record)
			require.NoError(w, w.bus.Resume(w.ctx, "c"))
			w.publishEach("again")
			w.flush()

			w.reopen()
			w.requireStates("handled", states{"c": driver.Handled})
			w.requireStates("queued", states{"c": driver.Lost})
			w.requireStates("between", states{"c": driver.NotSubscribed})
			w.requireStates("again", states{"c": driver.Handled})
			require.Equal(w, driver.LostToUnsubscribe, w.fates("queued")["c"].Error)
		},

		"AnAttemptThatSucceedsAfterAnUnsubscribeElsewhereIsHandled": func(w *world) {
			g := w.gate()
			w.handle("c", bus.ClientOptions{}, "a", g.handle)
			w.start()
			w.publishEach("running")
			receive(w, g.entered)
			other := w.anotherProcess()
			require.NoError(w, other.subscribe(other.client("c", bus.ClientOptions{}), "a", g.handle).Unsubscribe(w.ctx))
			g.open()
			w.until("it is handled", func() bool { return w.stats("c").Handled == 1 })
			w.reopen()
			w.requireStates("running", states{"c": driver.Handled})
		},

		"ForgetDropsAndDiscards": func(w *world) {
			c := w.client("c", bus.ClientOptions{})
			w.subscribe(c, "a", failWith("550"))
			w.subscribe(c, "b", (&recorder{}).record)
			w.start()
			w.publishEach("dead")
			w.flush()
			w.reopen()
			w.publishEach("queued")
			w.listen("c", "b")
			w.start()
			lost, err := w.bus.Forget(w.ctx, "c")
			require.NoError(w, err)
			require.Equal(w, 2, lost)
			w.requireStates("dead", states{"c": driver.Discarded})
			w.requireStates("queued", states{"c": driver.Lost})
		},

		"AModuleThatIsOffIsNotSubscribed": func(w *world) {
			w.switchOn(switchable(10))
			w.start()
			w.publishEach("before")
			w.flush()
			w.reopen()
			w.switchOff(switchable(10))
			w.start()
			w.until("it is off", func() bool { return w.stats("m").Off })
			w.publishEach("meanwhile")
			w.reopen()
			w.switchOn(switchable(10))
			w.start()
			w.publishEach("after")
			w.flush()

			w.reopen()
			w.requireStates("before", states{"m": driver.Handled})
			w.requireStates("meanwhile", states{"m": driver.NotSubscribed})
			w.requireStates("after", states{"m": driver.Handled})
		},

		"AFailedAtMostOnceAttemptIsDropped": func(w *world) {
			w.handle("c", bus.ClientOptions{AtMostOnce: true}, "a", (&picky{}).handle)
			w.start()
			w.publishEach("bad", "good")
			w.flush()
			w.reopen()
			w.requireStates("bad", states{"c": driver.Lost})
			require.Equal(w, errBroken.Error(), w.fates("bad")["c"].Error)
			w.requireStates("good", states{"c": driver.Handled})
		},

		"WhatAFullAtMostOnceQueueMissesIsDropped": func(w *world) {
			var keys []string
			for i := range 12 {
				keys = append(keys, strconv.Itoa(i))
			}
			r := &recorder{}
			w.handle("c", bus.ClientOptions{AtMostOnce: true, MaxBacklog: 3}, "a", r.record)
			w.publishEach(keys...)
			w.start()
			w.flush()
			require.Less(w, len(r.texts()), len(keys))

			w.reopen()
			for _, key := range keys {
				fate := w.fates(key)["c"]
				if slices.Contains(r.texts(), key) {
					require.Equal(w, driver.Handled, fate.State, key)
				} else {
					require.Equal(w, []any{driver.Lost, driver.LostToFullQueue}, []any{fate.State, fate.Error}, key)
				}
			}
		},

		"ARenamedModuleKeepsItsRecord": func(w *world) {
			w.handle("old", bus.ClientOptions{}, "a", (&picky{}).handle)
			w.start()
			w.publishEach("bad", "good")
			w.flush()
			_, err := w.bus.DiscardAll(w.ctx, "old")
			require.NoError(w, err)

			w.reopen()
			w.runModule(bus.NewManifest("new", bus.FormerlyNamed("old"), bus.Subscribes(topic("a"), (*recorder).record)), "a")
			w.requireStates("bad", states{"new": driver.Discarded})
			w.requireStates("good", states{"new": driver.Handled})
		},
	}
}
