package conformance

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// memo is the payload that came before note. Read as a note, it would be empty.
type memo struct{ Folder, Words string }

func memoTopic() bus.Topic[memo] {
	return bus.NewTopic[memo]("memos").KeyedBy(func(m memo) string { return m.Folder })
}

func memoToNote(m memo) (note, error) { return note{Key: m.Folder, Text: m.Words}, nil }

// upgradedTopic is the topic "notes", which has taken the place of "memos".
func upgradedTopic() bus.Topic[note] {
	return bus.UpgradedFrom(topic("notes"), memoTopic(), memoToNote)
}

// wrote is [said] for a memo.
func wrote(words string) memo { return memo{Folder: "k", Words: words} }

func upgrades() map[string]func(*world) {
	return map[string]func(*world){
		"EveryVersionArrivesConvertedAndInOrder": func(w *world) {
			first := bus.NewTopic[string]("lines").KeyedBy(func(string) string { return "k" })
			second := bus.UpgradedFrom(memoTopic(), first, func(line string) (memo, error) { return wrote(line), nil })
			third := bus.UpgradedFrom(topic("notes"), second, memoToNote)
			var r recorder
			subscribeTo(w, "c", bus.ClientOptions{Workers: 4}, third, r.record)
			all := w.listenToAll("all")
			publishOn(w, second, wrote("1"))
			publishOn(w, third, said("2"))
			publishOn(w, first, "3", bus.WithHeader("h", "v"))
			publishOn(w, third, said("4"))
			w.start()
			w.flush()
			require.Equal(w, []string{"1", "2", "3", "4"}, r.texts())
			require.Equal(w, r.texts(), all.texts())
			e := r.events()[2]
			require.Equal(w, []string{"notes", "k", "v"}, []string{e.Topic, e.Key, e.Header("h")})
		},

		"TopicsWithoutKeysKeepOneOrder": func(w *world) {
			old := bus.NewTopic[memo]("memos")
			current := bus.UpgradedFrom(bus.NewTopic[note]("notes"), old, memoToNote)
			options := attempts(3)
			options.Workers = 4
			var r recorder
			subscribeTo(w, "c", options, current, func(ctx context.Context, e event) error {
				if e.Payload.Text == "old" && e.Attempt < 3 {
					return errBroken // an event with another key would pass this one meanwhile
				}
				return r.record(ctx, e)
			})
			publishOn(w, old, wrote("old"))
			publishOn(w, current, said("new"))
			w.start()
			w.flush()
			require.Equal(w, []string{"old", "new"}, r.texts())
			require.Equal(w, "memos", r.events()[1].Key)
		},

		"VersionsMayShareAGoType": func(w *world) {
			current := bus.UpgradedFrom(topic("loud"), topic("quiet"), func(n note) (note, error) { return said(strings.ToUpper(n.Text)), nil })
			var r recorder
			subscribeTo(w, "c", bus.ClientOptions{}, current, r.record)
			w.publish("quiet", "old")
			publishOn(w, current, said("new"))
			w.start()
			w.flush()
			require.Equal(w, []string{"OLD", "new"}, r.texts())
		},

		"AFailedConversionIsADeadLetterToRedrive": func(w *world) {
			var mended atomic.Bool
			current := bus.UpgradedFrom(topic("notes"), memoTopic(), func(m memo) (note, error) {
				switch {
				case mended.Load():
				case m.Words == "fails":
					return note{}, errBroken
				case m.Words == "panics":
					panic("out of ink")
				}
				return memoToNote(m)
			})
			var r recorder
			subscribeTo(w, "c", bus.ClientOptions{}, current, r.record)
			for _, words := range []string{"fails", "panics", "passes"} {
				publishOn(w, memoTopic(), wrote(words))
			}
			w.start()
			w.flush()
			require.Equal(w, []string{"passes"}, r.texts())
			letters := w.dead("c")
			require.Len(w, letters, 2)
			failed, panicked := letters[0], letters[1]
			require.Equal(w, `bus: the upgrade from "memos" to "notes" failed: broken on purpose`, failed.Error)
			require.Equal(w, []any{"memos", `{"Folder":"k","Words":"fails"}`}, []any{failed.Topic, string(failed.Payload)})
			require.Regexp(w, `upgrading .*"memos".*"notes".*out of ink`, panicked.Error)
			require.Contains(w, panicked.Stack, "conformance/upgrade.go")
			require.Equal(w, []int{1, 1}, []int{failed.Attempts, panicked.Attempts})

			mended.Store(true)
			w.redriveAll("c", 2)
			w.flush()
			require.Equal(w, []string{"passes", "fails", "panics"}, r.texts())
		},

		"VersionsShareTheirIdempotencyKeys": func(w *world) {
			var r recorder
			subscribeTo(w, "c", bus.ClientOptions{}, upgradedTopic(), r.record)
			publishOn(w, memoTopic(), wrote("1"), bus.IdempotencyKey("old first"))
			publishOn(w, upgradedTopic(), said("repeat"), bus.IdempotencyKey("old first"))
			publishOn(w, upgradedTopic(), said("2"), bus.IdempotencyKey("new first"))
			publishOn(w, memoTopic(), wrote("repeat"), bus.IdempotencyKey("new first"))
			w.start()
			w.flush()
			require.Equal(w, []string{"1", "2"}, r.texts())
		},

		"UnsubscribingEndsEveryVersion": func(w *world) {
			s := subscribeTo(w, "c", bus.ClientOptions{}, upgradedTopic(), func(context.Context, event) error { return errBroken })
			publishOn(w, memoTopic(), wrote("dropped"))
			require.NoError(w, s.Unsubscribe(w.ctx))
			publishOn(w, memoTopic(), wrote("unheard"))
			require.Equal(w, bus.Stats{Client: "c", MaxBacklog: 1 << 20, Dropped: 1}, w.stats("c"))
		},
	}
}

// subscribeTo adds a client with one subscription, to a topic of any type.
func subscribeTo[T any](w *world, client string, options bus.ClientOptions, topic bus.Topic[T], h func(context.Context, bus.Event[T]) error, more ...bus.SubscribeOption) *bus.Subscription {
	w.Helper()
	s, err := bus.Subscribe(w.ctx, w.client(client, options), topic, h, more...)
	require.NoError(w, err)
	return s
}

func publisherOf[T any](w *world, topic bus.Topic[T]) *bus.Publisher[T] {
	w.Helper()
	p, err := bus.NewPublisher(w.producer, topic)
	require.NoError(w, err)
	return p
}

func publishOn[T any](w *world, topic bus.Topic[T], payload T, options ...bus.PublishOption) {
	w.Helper()
	require.NoError(w, publisherOf(w, topic).Publish(w.ctx, payload, options...))
}
