package conformance

import (
	"context"
	"database/sql"
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func anyCall() map[string]func(*world) {
	return map[string]func(*world){
		"AHandlerPublishesToItsOwnTopicAndAnother": func(w *world) {
			own, other := w.publisher("a"), w.publisher("b")
			w.handle("c", bus.ClientOptions{}, "a", func(ctx context.Context, e event) error {
				if e.Payload.Text != "seed" {
					return nil
				}
				return errors.Join(own.Publish(ctx, said("own")), other.Publish(ctx, said("other")))
			})
			r := w.listen("listener", "a", "b")
			w.start()
			w.publish("a", "seed")
			w.flush()
			require.Equal(w, []string{"seed", "own", "other"}, r.texts())
			require.EqualValues(w, 2, w.stats("c").Handled)
		},

		"AHandlerSubscribesAndUnsubscribes": func(w *world) {
			var r recorder
			var own *bus.Subscription
			c := w.client("c", attempts(1))
			own = w.subscribe(c, "a", func(ctx context.Context, e event) error {
				_, err := bus.Subscribe(ctx, c, topic("b"), r.record)
				return errors.Join(err, own.Unsubscribe(ctx), r.record(ctx, e))
			})
			w.publish("a", "first", "dropped")
			w.start()
			w.flush()
			w.publish("a", "unheard")
			w.publish("b", "second")
			w.flush()
			require.Equal(w, []string{"first", "second"}, r.texts())
			require.Empty(w, w.dead("c"))
		},

		"UnsubscribeWaitsForNoHandlerAndDropsTheRest": func(w *world) {
			g, c := w.gate(), w.client("c", bus.ClientOptions{})
			ending := w.subscribe(c, "a", g.handle)
			w.subscribe(c, "b", g.handle)
			w.publish("a", "running", "dropped", "dropped")
			w.publish("b", "kept")
			w.start()
			receive(w, g.entered)
			require.NoError(w, ending.Unsubscribe(w.ctx))
			require.NoError(w, ending.Unsubscribe(w.ctx))
			w.publish("a", "unheard")
			w.subscribe(c, "a", g.handle)
			w.publish("a", "heard anew")
			g.open()
			w.flush()
			require.Equal(w, []string{"running", "kept", "heard anew"}, g.texts())
			require.EqualValues(w, 2, w.stats("c").Dropped)
		},

		"SubscriptionsDoNotChangeInATransaction": func(w *world) {
			var r recorder
			c := w.client("c", bus.ClientOptions{})
			kept := w.subscribe(c, "a", r.record)
			w.start()
			var ended context.Context
			require.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				_, err := bus.Subscribe(ctx, c, topic("b"), r.record)
				require.ErrorContains(w, err, "transaction")
				require.ErrorContains(w, kept.Unsubscribe(ctx), "transaction")
				ended = ctx
				return nil
			}))
			w.publish("b", "unheard")
			w.publish("a", "1")
			_, err := bus.Subscribe(ended, c, topic("b"), r.record)
			require.NoError(w, err)
			w.publish("b", "2")
			w.flush()
			require.Equal(w, []string{"1", "2"}, r.texts())
		},

		"PublishRefusesAnEndedContext": func(w *world) {
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			ended, cancel := context.WithCancel(w.ctx)
			cancel()
			require.ErrorIs(w, p.Publish(ended, said("plain")), context.Canceled)
			require.ErrorIs(w, p.Publish(ended, said("keyed"), bus.IdempotencyKey("i")), context.Canceled)
			w.flush()
			require.Empty(w, r.texts())
		},

		"FlushAndStopRefuseAHandlersContext": func(w *world) {
			results := make(chan error, 2)
			w.handle("c", bus.ClientOptions{}, "a", func(ctx context.Context, _ event) error {
				results <- w.bus.Flush(ctx)
				results <- w.bus.Stop(ctx)
				return nil
			})
			w.start()
			w.publish("a", "x")
			require.ErrorContains(w, receive(w, results), "handler")
			require.ErrorContains(w, receive(w, results), "handler")
			w.publish("b", "the bus still runs")
		},
	}
}

func startAndStop() map[string]func(*world) {
	return map[string]func(*world){
		"EventsQueueUpUntilStart": func(w *world) {
			r := w.listen("c", "a")
			w.publish("a", "early")
			<-w.soon().Done() // time in which a wrong store would deliver
			require.Empty(w, r.texts())
			startup, cancel := context.WithCancel(w.ctx)
			require.NoError(w, w.bus.Start(startup))
			cancel()
			w.publish("a", "after the start context ended")
			w.flush()
			require.Len(w, r.texts(), 2)
		},

		"StartAndStopMayBeRepeated": func(w *world) {
			r, c, p := w.listen("c", "a"), w.client("late", bus.ClientOptions{}), w.publisher("a")
			w.flush() // before Start, with nothing to wait for
			w.start()
			w.start()
			w.publish("a", "x")
			w.flush()
			require.Equal(w, []string{"x"}, r.texts())
			require.NoError(w, w.bus.Stop(w.ctx))
			require.NoError(w, w.bus.Stop(w.ctx))

			_, subscribeErr := bus.Subscribe(w.ctx, c, topic("a"), r.record)
			_, redriveErr := w.bus.RedriveAll(w.ctx, "c")
			transactErr := bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, said("y")) })
			for _, err := range []error{subscribeErr, redriveErr, transactErr, p.Publish(w.ctx, said("y"))} {
				require.ErrorIs(w, err, bus.ErrStopped)
			}
			require.EqualValues(w, 1, w.stats("c").Handled)
		},

		"StopBeforeStartRunsNoHandlerAndHidesNoLoss": func(w *world) {
			r := w.listen("c", "a")
			w.publish("a", "x")
			err := w.bus.Stop(w.ctx)
			require.Empty(w, r.texts())
			if !w.durable {
				require.ErrorContains(w, err, `client "c" has 1 undelivered`)
				return
			}
			require.NoError(w, err)
			require.Equal(w, []string{"x"}, w.textsInTheEnd(r, "c", "a"))
		},

		"StopRefusesOutsidersAndKeepsFollowOnEvents": func(w *world) {
			g, next := w.gate(), w.publisher("b")
			w.handle("c", bus.ClientOptions{}, "a", func(ctx context.Context, _ event) error {
				g.wait()
				return next.Publish(ctx, said("follow-on"))
			})
			r := w.listen("listener", "b")
			w.start()
			w.publish("a", "x")
			receive(w, g.entered)
			stopped := w.beginStop()
			g.open()
			require.NoError(w, receive(w, stopped))
			require.ErrorIs(w, w.bus.Start(w.ctx), bus.ErrStopped)
			require.Equal(w, []string{"follow-on"}, w.textsInTheEnd(r, "listener", "b"))
		},

		"StopWaitsForATransactionThatHoldsEvents": func(w *world) {
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			var stopped <-chan error
			require.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				require.NoError(w, p.Publish(ctx, said("before")))
				stopped = w.beginStop()
				require.Empty(w, stopped)
				return p.Publish(ctx, said("during"))
			}))
			require.NoError(w, receive(w, stopped))
			require.Equal(w, []string{"before", "during"}, w.textsInTheEnd(r, "c", "a"))
		},

		"StopOutOfTimeNamesWhatIsLeftAndBuriesNothing": func(w *world) {
			entered, returned := make(chan struct{}), make(chan struct{})
			w.handle("slow", attempts(1), "a", func(ctx context.Context, _ event) error {
				close(entered)
				defer close(returned)
				<-ctx.Done()
				return ctx.Err()
			})
			w.publish("a", "1", "2", "3")
			w.start()
			receive(w, entered)
			err := w.bus.Stop(w.soon())
			require.ErrorIs(w, err, context.DeadlineExceeded)
			require.ErrorContains(w, err, `client "slow" has 3 undelivered and 1 running`)
			receive(w, returned)
			w.until("the attempt has ended", func() bool { return w.stats("slow").Running == 0 })
			require.Empty(w, w.dead("slow"))
			require.Equal(w, 3, w.stats("slow").Backlog)
		},
	}
}

// beginStop calls Stop in the background, and returns once it refuses outside publishers.
func (w *world) beginStop() <-chan error {
	w.Helper()
	b, stopped := w.bus, make(chan error, 1)
	go func() { stopped <- b.Stop(w.ctx) }()
	// Start tells without touching the store, whose one connection may be in use.
	w.until("the bus is stopping", func() bool { return errors.Is(b.Start(w.ctx), bus.ErrStopped) })
	require.ErrorIs(w, w.publisher("unheard").Publish(w.ctx, said("x")), bus.ErrStopped)
	return stopped
}

// textsInTheEnd is what the client has recorded after Stop and, on a durable store, one more run.
func (w *world) textsInTheEnd(r *recorder, client, name string) []string {
	w.Helper()
	if w.durable {
		w.reopen()
		w.handle(client, bus.ClientOptions{}, name, r.record)
		w.start()
		w.flush()
	}
	return r.texts()
}
