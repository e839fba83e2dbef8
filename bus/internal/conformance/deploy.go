package conformance

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// recordMemo is the handler of a version that knows no notes.
func (r *recorder) recordMemo(ctx context.Context, e bus.Event[memo]) error {
	return r.record(ctx, event{Payload: note{Key: e.Payload.Folder, Text: e.Payload.Words}})
}

func upgradesAcrossDeploys() map[string]func(*world) {
	return map[string]func(*world){
		"QueuedDelayedDeadAndReplayedEventsArriveConverted": func(w *world) {
			count, began := w.counter(), time.Now().Add(-time.Minute)
			subscribeTo(w, "c", attempts(1), memoTopic(), func(ctx context.Context, _ bus.Event[memo]) error {
				return errors.Join(bus.Once(ctx, w.DB, increment), errBroken)
			})
			w.start()
			publishOn(w, memoTopic(), wrote("dead"))
			w.flush()
			w.reopen()
			publishOn(w, memoTopic(), wrote("queued"))
			publishOn(w, memoTopic(), wrote("delayed"), bus.After(300*time.Millisecond))

			w.reopen()
			var r recorder
			subscribeTo(w, "c", bus.ClientOptions{}, upgradedTopic(), func(ctx context.Context, e event) error {
				return errors.Join(bus.Once(ctx, w.DB, increment), r.record(ctx, e))
			})
			w.start()
			w.until("the delayed event has come", func() bool { return len(r.events()) == 2 })
			publishOn(w, upgradedTopic(), said("new"))
			w.redriveAll("c", 1)
			w.flush()
			require.ElementsMatch(w, []string{"queued", "delayed", "new", "dead"}, r.texts())
			require.Empty(w, w.stats("c").Orphaned)

			var latecomer recorder
			subscribeTo(w, "latecomer", bus.ClientOptions{}, upgradedTopic(), latecomer.record, bus.FromOldest())
			require.NoError(w, w.bus.Replay(w.ctx, "c", began))
			w.flush()
			inOrder := []string{"dead", "queued", "delayed", "new"}
			require.Equal(w, inOrder, latecomer.texts())
			require.Equal(w, inOrder, r.texts()[4:])
			require.Equal(w, 4, count(), "Once knows an event in either form")
		},

		"TheOldTopicKeepsItsFormerNamesAndItsEncoding": func(w *world) {
			subscribeTo(w, "c", bus.ClientOptions{}, secretTopic("whispers"), func(context.Context, bus.Event[*secret]) error { return nil })
			publishOn(w, secretTopic("whispers"), &secret{text: "psst"})

			w.reopen()
			current := bus.UpgradedFrom(topic("notes"), secretTopic("secrets").FormerlyNamed("whispers"), func(s *secret) (note, error) { return said(s.text), nil })
			var r recorder
			subscribeTo(w, "c", bus.ClientOptions{}, current, r.record)
			all := w.listenToAll("all", bus.FromOldest())
			w.start()
			w.flush()
			require.Equal(w, []string{"psst"}, r.texts())
			require.Equal(w, []string{"psst"}, all.texts())
		},

		"OldAndNewReplicasKeepEachKeysOrder": func(w *world) {
			const keys, rounds = 6, 4
			var r recorder
			options := bus.ClientOptions{Workers: 4}
			subscribeTo(w, "c", options, memoTopic(), r.recordMemo)
			w.start()
			next := w.anotherProcess()
			subscribeTo(next, "c", options, upgradedTopic(), r.record)
			next.start()

			for round := range rounds {
				for key := range keys {
					n := note{Key: strconv.Itoa(key), Text: strconv.Itoa(round)}
					if round%2 == 0 {
						publishOn(w, memoTopic(), memo{Folder: n.Key, Words: n.Text})
					} else {
						publishOn(next, upgradedTopic(), n)
					}
				}
			}
			w.until("all events have come", func() bool { return len(r.events()) >= keys*rounds })
			next.flush()
			byKey := map[string][]string{}
			for _, e := range r.events() {
				byKey[e.Payload.Key] = append(byKey[e.Payload.Key], e.Payload.Text)
			}
			require.Len(w, byKey, keys)
			for key, texts := range byKey {
				require.Equal(w, []string{"0", "1", "2", "3"}, slices.Compact(texts), "key %s", key)
			}
			for _, s := range []bus.Stats{w.stats("c"), next.stats("c")} {
				require.Empty(w, s.Orphaned)
				require.Zero(w, s.Dead)
			}
		},

		"ASubscriberThatUpgradesAfterThePublisherMissesNothing": func(w *world) {
			var r recorder
			publishOn(w, memoTopic(), wrote("before it subscribed"))
			subscribeTo(w, "c", bus.ClientOptions{}, memoTopic(), r.recordMemo)
			w.start()
			publishOn(w, memoTopic(), wrote("1"))
			w.flush()
			publisher := w.anotherProcess()
			publishOn(publisher, upgradedTopic(), said("2"))

			for range 2 { // the second start must repeat nothing
				w.reopen()
				subscribeTo(w, "c", bus.ClientOptions{}, upgradedTopic(), r.record)
				w.start()
				w.flush()
				require.Equal(w, []string{"1", "2"}, r.texts())
			}
		},

		"AnUpgradeBringsNoEventsFromWhileTheModuleWasOff": func(w *world) {
			before := bus.NewManifest("m", bus.Subscribes(memoTopic(), (*recorder).recordMemo, bus.Optional()))
			after := bus.NewManifest("m", bus.Subscribes(upgradedTopic(), (*recorder).record, bus.Optional()))
			var r recorder
			switchOn := func(m *bus.Manifest) {
				c, err := w.bus.Register(m)
				require.NoError(w, err)
				require.NoError(w, c.Bind(&r))
			}
			switchOn(before)
			publishOn(w, memoTopic(), wrote("old"))
			w.reopen()
			publishOn(w, upgradedTopic(), said("new"))

			w.reopen()
			w.switchOff(after)
			w.start()
			publishOn(w, memoTopic(), wrote("old, while off"))
			publishOn(w, upgradedTopic(), said("new, while off"))
			w.flush()

			w.reopen()
			switchOn(after)
			w.start()
			publishOn(w, upgradedTopic(), said("on again"))
			w.flush()
			require.Equal(w, []string{"old", "new", "on again"}, r.texts())
		},

		"ARollbackKeepsTheNewEventsForTheNextDeploy": func(w *world) {
			var r recorder
			subscribeTo(w, "c", bus.ClientOptions{}, upgradedTopic(), r.record)
			publishOn(w, memoTopic(), wrote("old"))
			publishOn(w, upgradedTopic(), said("new"))

			w.reopen()
			subscribeTo(w, "c", bus.ClientOptions{}, memoTopic(), r.recordMemo)
			w.start()
			w.until("the old event has come", func() bool { return len(r.events()) > 0 })
			require.Equal(w, []string{"notes"}, w.stats("c").Orphaned)

			w.reopen()
			subscribeTo(w, "c", bus.ClientOptions{}, upgradedTopic(), r.record)
			w.start()
			w.flush()
			require.Equal(w, []string{"old", "new"}, r.texts())
			require.Empty(w, w.stats("c").Orphaned)
		},
	}
}
