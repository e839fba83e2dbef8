package conformance

import (
	"context"
	"database/sql"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buscron"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// CheckFormat2 checks what [WriteFormat2] once stored. Each case calls load for its own copy.
//
// No case depends on the date. The store's Retention must be [Forever].
func CheckFormat2(t *testing.T, load func(*testing.T) Backend) {
	for name, check := range format2Cases() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(watch(newWorld(t, Subject{Durable: true, New: load})))
		})
	}
}

// Forever is a retention that no fixture outlives.
const Forever = 200 * 365 * 24 * time.Hour

// watched is a world with a console. In a fixture each client has the topic of its own name, and each event its own key.
type watched struct {
	*world
	console http.Handler
}

func watch(w *world) watched { return watched{w, console.New(w.bus, console.Options{})} }

// shown returns what the console tells of the oldest event with the key, at the client.
func (w watched) shown(client, key string) (delivery consoleapi.Delivery) {
	w.Helper()
	answer := httptest.NewRecorder()
	w.console.ServeHTTP(answer, httptest.NewRequestWithContext(w.ctx, http.MethodGet, "/api/events?q="+key, nil))
	require.Equal(w, http.StatusOK, answer.Code, answer.Body.String())
	var found consoleapi.Traces
	require.NoError(w, json.Unmarshal(answer.Body.Bytes(), &found))
	var oldest time.Time
	for _, e := range found.Events {
		for _, d := range e.Deliveries {
			if e.Key == key && d.Client == client && (oldest.IsZero() || e.PublishedAt.Before(oldest)) {
				delivery, oldest = d, e.PublishedAt
			}
		}
	}
	return delivery
}

// module is a manifest with the topic of its own name.
func module(name string) *bus.Manifest {
	return bus.NewManifest(name, bus.Subscribes(topic(name), (*picky).handle))
}

func everyMinute() buscron.Schedule {
	return buscron.Schedule{Topic: bus.NewTopic[buscron.Tick]("tick"), Cron: "* * * * *", Zone: "Europe/Berlin"}
}

func format2Cases() map[string]func(watched) {
	return map[string]func(watched){
		"OutcomesAreKnown": func(w watched) {
			for _, want := range []struct {
				client, key string
				state       consoleapi.State
				error       string
			}{
				{"letters", "fine", consoleapi.Handled, ""},
				{"letters", "dead", consoleapi.Dead, errBroken.Error()},
				{"letters", "discarded", consoleapi.Discarded, errBroken.Error()},
				{"letters", "redriven", consoleapi.Handled, ""},
				{"replays", "replayed", consoleapi.Handled, ""},
				{"retries", "retrying", consoleapi.Retrying, errBroken.Error()},
				{"lossy", "dropped", consoleapi.Dropped, errBroken.Error()},
				{"leaver", "unsubscribed", consoleapi.Dropped, driver.LostToUnsubscribe},
				{"off", "kept", consoleapi.Waiting, ""},
				{"off", "missed", consoleapi.NotSubscribed, ""},
				{"back", "passed", consoleapi.NotSubscribed, ""},
				{"back", "resumed", consoleapi.Handled, ""},
				{"c", "k", consoleapi.Unknown, ""}, // format 1 handled it, and kept no record
			} {
				got := w.shown(want.client, want.key)
				require.Equal(w, []any{want.state, want.error}, []any{got.State, got.Error}, want.key)
			}
			require.NotZero(w, w.shown("letters", "redriven").RedrivenAt)
			require.NotZero(w, w.shown("letters", "discarded").At)
			require.Contains(w, []consoleapi.State{consoleapi.Dropped, consoleapi.Unknown}, w.shown("lossy", "interrupted").State)
		},

		// The console also reads the newest events one by one, which would hide a broken index.
		"TheIndexFindsKeysWordsAndFlows": func(w watched) {
			for _, text := range []string{"shop/93", "93"} {
				require.Equal(w, []string{"letters Shop/93"}, listed(w.lookUp(driver.KeyTerm(text), 10)))
			}
			flow := w.lookUp(driver.KeyTerm("93"), 1).Events[0].ID
			require.Equal(w, []string{"letters Shop/93"}, listed(w.lookUp(driver.IDTerm(driver.ByFlow, flow), 10)))
		},

		"ADeadLetterIsWholeAndCanBeRedriven": func(w watched) {
			var r recorder
			w.handle("letters", bus.ClientOptions{}, "letters", func(ctx context.Context, e event) error {
				if err := bus.Once(ctx, w.DB, func(context.Context, *sql.Tx) error { return errBroken }); err != nil {
					return bus.Permanent(err) // its mark was not read
				}
				return r.record(ctx, e)
			})
			w.start()
			letters := w.dead("letters")
			require.Len(w, letters, 1)
			require.Equal(w, []any{"dead", "producer", `{"key":"dead","text":"dead"}`, map[string]string{"h": "v w"}, 1},
				[]any{letters[0].Key, letters[0].Source, string(letters[0].Payload), letters[0].Headers, letters[0].Attempts})
			w.say("letters", "repeat", bus.IdempotencyKey("i"))
			w.redriveAll("letters", 1)
			w.flush()
			require.Equal(w, []string{"dead"}, r.texts())
			require.Equal(w, "v w", r.events()[0].Header("h"))
			require.Empty(w, w.dead("letters"))
		},

		"RetriesKeepTheirAttemptsErrorsAndOrder": func(w watched) {
			retries, later := w.listen("retries", "retries"), w.listen("later", "later")
			w.start()
			for client, spent := range map[string]int{"retries": 1, "later": 0} {
				waiting, err := w.bus.WaitingEvents(w.ctx, client, bus.Page{})
				require.NoError(w, err)
				require.Len(w, waiting, 1)
				require.Equal(w, spent, waiting[0].Attempts)
				require.Contains(w, waiting[0].Error, errBroken.Error())
				require.WithinRange(w, waiting[0].RetryAt, waiting[0].PublishedAt.Add(20*time.Minute), waiting[0].PublishedAt.Add(2*time.Hour))
				_, err = w.bus.RetryNow(w.ctx, client, waiting[0].ID)
				require.NoError(w, err)
				require.NoError(w, w.bus.Resume(w.ctx, client))
			}
			w.flush()
			require.Equal(w, []string{"retrying", "behind"}, retries.texts())
			require.Equal(w, []string{"postponed"}, later.texts())
			require.Equal(w, []int{2, 1}, []int{retries.events()[0].Attempt, later.events()[0].Attempt})
			require.Equal(w, "abandoned", w.dead("later")[0].Key)
		},

		"TimersFireOrCanBeCancelledAndReplaced": func(w watched) {
			r := w.listen("timers", "timers")
			w.start()
			w.until("the timer that is due fires", func() bool { return len(r.texts()) == 1 })
			require.Equal(w, "v", r.events()[0].Header("h"))
			w.until("two timers are left", func() bool { return w.stats("producer").Timers == 2 })
			require.Equal(w, consoleapi.Delayed, w.shown("timers", "delayed").State)
			require.NoError(w, w.publisher("timers").Cancel(w.ctx, "first"))
			w.say("timers", "replacement", bus.Timer("second"), bus.After(time.Millisecond))
			w.until("the replacement fires", func() bool { return len(r.texts()) == 2 })
			w.until("no timer is left", func() bool { return w.stats("producer").Timers == 0 })
			require.Equal(w, []string{"due", "replacement"}, r.texts())
		},

		"AScheduleMakesUpItsMissedTick": func(w watched) {
			ticks := make(chan buscron.Tick, 8)
			subscribeTo(w.world, "clock", bus.ClientOptions{}, everyMinute().Topic, func(_ context.Context, e bus.Event[buscron.Tick]) error {
				ticks <- e.Payload
				return nil
			})
			require.NoError(w, buscron.Register(w.ctx, w.bus, "cron", everyMinute()))
			w.start()
			w.flush()
			require.NotEmpty(w, ticks)
			require.Zero(w, (<-ticks).At.Second())
		},

		"AModuleStaysOffAndKeepsItsBacklog": func(w watched) {
			require.NoError(w, w.bus.RegisterElsewhere(module("off")))
			w.say("off", "missed too")
			w.start()
			w.until("the event has passed", func() bool { return len(w.fates("missed too")) > 0 })
			require.True(w, w.stats("off").Off)

			w.reopen()
			w.publisher("off")
			got := w.switchOn(module("off"))
			w.start()
			w.say("off", "new")
			require.NoError(w, w.bus.Resume(w.ctx, "off"))
			w.flush()
			require.ElementsMatch(w, []string{"kept", "new"}, got.texts())
		},

		"TheThirdCrashMakesADeadLetter": func(w watched) {
			r := w.listen("crashes", "crashes")
			w.start()
			w.flush()
			require.Equal(w, []string{"survivor"}, r.texts())
			letters := w.dead("crashes")
			require.Len(w, letters, 1)
			require.Equal(w, "crasher", letters[0].Key)
			require.Contains(w, letters[0].Error, "crashed")
		},
	}
}

// say publishes an event whose key is its text.
func (w *world) say(name, text string, options ...bus.PublishOption) {
	w.Helper()
	require.NoError(w, w.publisher(name).Publish(w.ctx, note{Key: text, Text: text}, options...))
}
