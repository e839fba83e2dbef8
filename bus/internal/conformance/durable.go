package conformance

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

func restart() map[string]func(*world) {
	return map[string]func(*world){
		"AClientGoesOnWhereItStopped": func(w *world) {
			w.listen("c", "a")
			w.start()
			w.publish("a", "handled")
			w.flush()

			w.reopen()
			id := bus.NewID()
			require.NoError(w, w.publisher("a").Publish(w.ctx, said("missed"), bus.WithID(id), bus.WithHeader("h", "v")))

			w.reopen()
			r := w.listen("c", "a")
			w.start()
			w.flush()
			require.Equal(w, []string{"missed"}, r.texts())
			e := r.events()[0]
			require.Equal(w, []any{id, id, "v", "producer"}, []any{e.ID, e.Flow, e.Header("h"), e.Source})
		},

		"StopBeginsNoAttemptWhileItWaitsForATransaction": func(w *world) {
			g, p := w.gate(), w.publisher("b")
			w.handle("c", bus.ClientOptions{}, "a", g.handle)
			w.publish("a", "running", "queued")
			w.start()
			receive(w, g.entered)
			var stopped <-chan error
			require.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				require.NoError(w, p.Publish(ctx, said("held")))
				stopped = w.beginStop()
				g.open()
				<-w.soon().Done() // time in which a wrong bus would go on
				return nil
			}))
			require.NoError(w, receive(w, stopped))
			require.Equal(w, []string{"running"}, g.texts())
			require.Equal(w, []string{"running", "queued"}, w.textsInTheEnd(&g.recorder, "c", "a"))
		},

		"SubscribingAfterStartSkipsNothing": func(w *world) {
			w.listen("c", "a", "b")
			w.publish("b", "1")
			w.publish("a", "2")
			w.reopen()
			w.start()
			var r recorder
			c := w.client("c", bus.ClientOptions{})
			w.subscribe(c, "a", r.record)
			<-w.soon().Done() // time in which a wrong store would skip the other topic
			w.subscribe(c, "b", r.record)
			w.flush()
			require.Equal(w, []string{"1", "2"}, r.texts())
		},

		"AttemptsDeadLettersAndOnceMarksSurvive": func(w *world) {
			count := w.counter()
			var mended atomic.Bool
			var r recorder
			run := func(wait time.Duration) {
				w.handle("c", bus.ClientOptions{Retry: bus.Retry{Attempts: 3, Min: wait, Max: wait}}, "a", func(ctx context.Context, e event) error {
					if err := errors.Join(r.record(ctx, e), bus.Once(ctx, w.DB, increment)); err != nil || mended.Load() {
						return err
					}
					return errBroken
				})
				w.start()
			}
			run(time.Second)
			w.publish("a", "x")
			w.until("an attempt has failed", func() bool { return w.stats("c").Retried > 0 })
			w.reopen()
			run(time.Millisecond)
			w.flush()
			require.Len(w, r.events(), 3)
			require.Equal(w, 3, r.events()[2].Attempt)

			w.reopen()
			require.Equal(w, 3, w.dead("c")[0].Attempts, "readable before the client is added")
			mended.Store(true)
			run(time.Millisecond)
			w.redriveAll("c", 1)
			w.flush()
			require.Len(w, r.events(), 4)
			require.Equal(w, 1, count())
		},

		"DelaysIdempotencyKeysAndPausesSurvive": func(w *world) {
			w.listen("c", "a")
			require.NoError(w, w.publisher("a").Publish(w.ctx, said("delayed"), bus.After(300*time.Millisecond), bus.IdempotencyKey("i")))
			require.NoError(w, w.bus.Pause(w.ctx, "c"))
			w.reopen()
			r := w.listen("c", "a")
			w.start()
			require.True(w, w.stats("c").Paused)
			require.NoError(w, w.publisher("a").Publish(w.ctx, said("repeat"), bus.IdempotencyKey("i")))
			require.NoError(w, w.bus.Resume(w.ctx, "c"))
			w.until("the delayed event has come", func() bool { return len(r.events()) > 0 })
			w.flush()
			require.Equal(w, []string{"delayed"}, r.texts())
		},

		"AModuleElsewhereMissesNothingBeforeItsFirstStart": func(w *world) {
			manifest := bus.NewManifest("remote", bus.Subscribes(topic("a"), (*recorder).record))
			require.NoError(w, w.bus.RegisterElsewhere(manifest))
			w.publish("a", "1")
			w.start()
			w.publish("a", "2")
			w.flush()
			s := w.stats("remote")
			require.Equal(w, 2, s.Backlog)
			require.Empty(w, s.Orphaned)

			w.reopen()
			require.Equal(w, []string{"1", "2"}, w.runModule(manifest, "a").texts())
		},

		"ANewClientCanStartFromTheOldestEvent": func(w *world) {
			w.start()
			w.publish("a", "1")
			w.publish("b", "2")
			w.publish("a", "3")
			w.flush()
			manifest := bus.NewManifest("latecomer",
				bus.Subscribes(topic("a"), (*recorder).record, bus.FromOldest()),
				bus.Subscribes(topic("b"), (*recorder).record, bus.FromOldest()))
			w.reopen()
			require.Equal(w, []string{"1", "2", "3"}, w.runModule(manifest, "a", "b").texts())
			w.reopen()
			require.Empty(w, w.runModule(manifest, "a", "b").texts(), "only the first time")
		},

		"ReplayRepeatsEventsButNotOnce": func(w *world) {
			count := w.counter()
			var r recorder
			w.handle("c", bus.ClientOptions{}, "a", func(ctx context.Context, e event) error {
				return errors.Join(bus.Once(ctx, w.DB, increment), r.record(ctx, e))
			})
			bystander := w.listen("bystander", "a")
			w.start()
			w.publish("a", "old")
			w.flush()
			<-w.soon().Done()
			from := time.Now().Add(-50 * time.Millisecond)
			w.publish("a", "1", "2")
			w.flush()
			require.NoError(w, w.bus.Replay(w.ctx, "c", from))
			w.flush()
			require.Equal(w, []string{"old", "1", "2", "1", "2"}, r.texts())
			require.Len(w, bystander.texts(), 3)
			require.Equal(w, 3, count())
		},

		"ATransactionOnAnotherDatabaseCannotPublish": func(w *world) {
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			other := testenv.SQLite(w)
			send := func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, said("not atomic")) }
			require.ErrorContains(w, bus.Transact(w.ctx, other, send), "database")
			own, err := other.BeginTx(w.ctx, nil)
			require.NoError(w, err)
			require.ErrorContains(w, bus.TransactWith(w.ctx, own, send), "database")
			w.flush()
			require.Empty(w, r.texts())
		},
	}
}

// runModule starts the bus with a module whose receiver is a recorder, and waits until it is idle.
func (w *world) runModule(manifest *bus.Manifest, published ...string) *recorder {
	w.Helper()
	for _, name := range published {
		w.publisher(name)
	}
	c, err := w.bus.Register(manifest)
	require.NoError(w, err)
	r := &recorder{}
	require.NoError(w, c.Bind(r))
	w.start()
	w.flush()
	return r
}
