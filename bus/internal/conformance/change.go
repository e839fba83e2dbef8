package conformance

import (
	"context"
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func change() map[string]func(*world) {
	return map[string]func(*world){
		"AStoredPayloadNeedsOnlyItsJSON": func(w *world) {
			type renamed struct {
				Words string `json:"text"`
			}
			type retyped struct {
				Text int `json:"text"`
			}
			w.listen("renamed", "a")
			w.listen("retyped", "b")
			w.publish("a", "x")
			w.publish("b", "not a number")

			w.reopen()
			var r recorder
			_, err := bus.Subscribe(w.ctx, w.client("renamed", bus.ClientOptions{}), bus.NewTopic[renamed]("a"),
				func(ctx context.Context, e bus.Event[renamed]) error {
					return r.record(ctx, event{Payload: said(e.Payload.Words)})
				})
			require.NoError(w, err)
			_, err = bus.Subscribe(w.ctx, w.client("retyped", bus.ClientOptions{}), bus.NewTopic[retyped]("b"),
				func(context.Context, bus.Event[retyped]) error { return nil })
			require.NoError(w, err)
			w.start()
			w.flush()
			require.Equal(w, []string{"x"}, r.texts())
			d := w.dead("retyped")[0]
			require.Equal(w, 1, d.Attempts)
			require.JSONEq(w, `{"key":"k","text":"not a number"}`, string(d.Payload))
		},

		"FormerNamesCarryBacklogDeadLettersAndOnceMarks": func(w *world) {
			count := w.counter()
			w.handle("old-module", attempts(1), "old-topic", func(ctx context.Context, _ event) error {
				return errors.Join(bus.Once(ctx, w.DB, increment), errBroken)
			})
			w.start()
			w.publish("old-topic", "dead")
			w.flush()
			w.reopen()
			w.publish("old-topic", "queued")

			w.reopen()
			renamed := topic("new-topic").FormerlyNamed("old-topic")
			r := w.runModule(bus.NewManifest("new-module", bus.FormerlyNamed("old-module"),
				bus.Subscribes(renamed, func(r *recorder, ctx context.Context, e event) error {
					return errors.Join(bus.Once(ctx, w.DB, increment), r.record(ctx, e))
				})), "new-topic")
			w.publish("new-topic", "new")
			w.flush()
			w.redriveAll("new-module", 1)
			w.flush()
			require.Equal(w, []string{"queued", "new", "dead"}, r.texts())
			require.Equal(w, "new-topic", r.events()[0].Topic)
			require.Equal(w, 3, count())
			require.Empty(w, w.stats("new-module").Orphaned)
		},

		"ADroppedTopicIsKeptAndTakesNoRoom": func(w *world) {
			w.listen("c", "kept", "dropped")
			w.publish("dropped", "1", "2", "3")

			w.reopen()
			var r recorder
			w.handle("c", bus.ClientOptions{MaxBacklog: 2}, "kept", r.record)
			w.start()
			w.publish("dropped", "4")
			w.publish("kept", "passes them")
			w.flush()
			require.Equal(w, []string{"passes them"}, r.texts())
			require.Equal(w, []string{"dropped"}, w.stats("c").Orphaned)

			w.reopen()
			back := w.listen("c", "kept", "dropped")
			w.start()
			w.flush()
			require.Equal(w, []string{"1", "2", "3", "4"}, back.texts())
		},

		"ATopicThatOnlyAManifestElsewhereHasHoldsUpNoKey": func(w *world) {
			require.NoError(w, w.bus.RegisterElsewhere(bus.NewManifest("c",
				bus.Subscribes(topic("kept"), (*recorder).record), bus.Subscribes(topic("dropped"), (*recorder).record))))
			w.publish("dropped", "waits")
			w.publish("kept", "passes it")
			w.start()

			runner := *w
			runner.open()
			r := runner.listen("c", "kept")
			runner.start()
			runner.flush()
			require.Equal(w, []string{"passes it"}, r.texts())
			s := runner.stats("c")
			require.Equal(w, 1, s.Backlog)
			require.Empty(w, s.Orphaned, "Forget must not take what a manifest still declares")
		},

		"WideningToAllTopicsKeepsTheBacklog": func(w *world) {
			w.listen("c", "a")
			w.publish("a", "1", "2")
			w.publish("b", "unheard")

			w.reopen()
			r := w.listenToAll("c")
			w.publish("a", "3")
			w.publish("b", "4")
			require.Equal(w, 4, w.stats("c").Backlog)
			w.start()
			w.flush()
			require.Equal(w, []string{"1", "2", "3", "4"}, r.texts())
			require.Equal(w, bus.Stats{Client: "c", MaxBacklog: 1 << 20, Handled: 4}, w.stats("c"))
		},

		"NarrowingToOneTopicKeepsTheBacklogAndRepeatsNothing": func(w *world) {
			w.listenToAll("c")
			w.start()
			w.publish("a", "handled")
			w.flush()
			w.reopen()
			w.publish("a", "1")
			w.publish("b", "waits")

			w.reopen()
			r := w.listen("c", "a")
			w.publish("a", "2")
			w.start()
			w.flush()
			require.Equal(w, []string{"1", "2"}, r.texts())
			require.Equal(w, 1, w.stats("c").Backlog)

			w.reopen()
			r = w.listenToAll("c")
			w.start()
			w.flush()
			require.Equal(w, []string{"waits"}, r.texts())
		},

		"NarrowingOnARunningBusRepeatsNothing": func(w *world) {
			w.listenToAll("c")
			w.start()
			w.publish("b", "handled")
			w.flush()

			w.reopen()
			w.start()
			c, r := w.client("c", bus.ClientOptions{}), &recorder{}
			w.subscribe(c, "a", r.record)
			ending := w.subscribe(c, "b", r.record)
			w.publish("b", "1")
			w.flush()
			require.NoError(w, ending.Unsubscribe(w.ctx))
			w.subscribe(c, "b", r.record)
			w.publish("b", "2")
			w.flush()
			require.Equal(w, []string{"1", "2"}, r.texts())
		},

		"WideningFromTheOldestEventReachesEveryTopic": func(w *world) {
			w.publish("a", "1")
			w.publish("b", "2")
			w.listen("c", "a")
			w.publish("a", "3")
			w.reopen()
			r := w.listenToAll("c", bus.FromOldest())
			w.start()
			w.flush()
			require.Equal(w, []string{"1", "2", "3"}, r.texts())
		},

		"UnsubscribingFromAllTopicsEndsTheEarlierOnesToo": func(w *world) {
			w.listen("c", "a")
			w.reopen()
			all, err := bus.SubscribeAll(w.ctx, w.client("c", bus.ClientOptions{}), func(context.Context, bus.Event[any]) error { return nil })
			require.NoError(w, err)
			w.publish("a", "1", "2")
			w.publish("b", "3")
			require.NoError(w, all.Unsubscribe(w.ctx))
			require.Equal(w, bus.Stats{Client: "c", MaxBacklog: 1 << 20, Dropped: 3}, w.stats("c"))
		},
	}
}

// listenToAll adds a client that records the events of every topic.
func (w *world) listenToAll(client string, options ...bus.SubscribeOption) *recorder {
	w.Helper()
	w.publisher("a") // which gives the payloads their type
	w.publisher("b")
	r := &recorder{}
	_, err := bus.SubscribeAll(w.ctx, w.client(client, bus.ClientOptions{}), func(ctx context.Context, e bus.Event[any]) error {
		return r.record(ctx, event{Payload: e.Payload.(note)})
	}, options...)
	require.NoError(w, err)
	return r
}
