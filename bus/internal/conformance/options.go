package conformance

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func publishOptions() map[string]func(*world) {
	return map[string]func(*world){
		"ARepeatedIdempotencyKeyIsAcceptedAndLeftOut": func(w *world) {
			r, a, b := w.listen("c", "a", "b"), w.publisher("a"), w.publisher("b")
			w.start()
			key := bus.IdempotencyKey("order 93")
			inTransaction := func(text string, result error) error {
				return bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
					return errors.Join(a.Publish(ctx, said(text), key), a.Publish(ctx, said(text+" twice"), key), result)
				})
			}
			require.ErrorIs(w, inTransaction("rolled back", errBroken), errBroken)
			require.NoError(w, inTransaction("first", nil))
			require.NoError(w, inTransaction("repeat", nil))
			require.NoError(w, a.Publish(w.ctx, said("repeat"), key))
			require.NoError(w, a.Publish(w.ctx, said("other key"), bus.IdempotencyKey("order 94")))
			require.NoError(w, b.Publish(w.ctx, said("other topic"), key))
			w.flush()
			require.Equal(w, []string{"first", "other key", "other topic"}, r.texts())
		},

		"AHandlersFailedAttemptDoesNotUseUpItsIdempotencyKey": func(w *world) {
			p := w.publisher("b")
			w.handle("c", attempts(2), "a", func(ctx context.Context, e event) error {
				if err := p.Publish(ctx, e.Payload, bus.IdempotencyKey("only")); err != nil || e.Attempt == 2 {
					return err
				}
				return errBroken
			})
			r := w.listen("listener", "b")
			w.start()
			w.publish("a", "first", "second")
			w.flush()
			require.Equal(w, []string{"first"}, r.texts())
		},

		"ADelayedEventArrivesWhenDueAndHoldsUpNothing": func(w *world) {
			const delay = 300 * time.Millisecond
			arrived := make(chan time.Time, 1)
			var r recorder
			w.handle("c", bus.ClientOptions{}, "a", func(ctx context.Context, e event) error {
				if e.Payload.Text == "soon" {
					arrived <- w.now()
				}
				return r.record(ctx, e)
			})
			w.start()
			p, before := w.publisher("a"), w.now()
			require.NoError(w, p.Publish(w.ctx, said("tomorrow"), bus.After(24*time.Hour)))
			require.NoError(w, p.Publish(w.ctx, said("soon"), bus.After(delay)))
			w.publish("a", "now")
			w.advanceFake(delay)
			require.GreaterOrEqual(w, receive(w, arrived).Sub(before), delay-10*time.Millisecond)
			w.flush()
			require.ElementsMatch(w, []string{"now", "soon"}, r.texts())
			require.Zero(w, w.stats("c").Backlog)

			if err := w.bus.Stop(w.ctx); w.durable {
				require.NoError(w, err)
			} else {
				require.ErrorContains(w, err, "1 delayed events")
			}
		},

		"TheLargestOptionsOverflowNothing": func(w *world) {
			const longest = time.Duration(math.MaxInt64)
			var r recorder
			options := bus.ClientOptions{MaxBacklog: math.MaxInt, Timeout: longest, Retry: bus.Retry{Attempts: bus.Forever, Min: longest}}
			p := w.publisher("a")
			w.handle("c", options, "a", func(ctx context.Context, e event) error {
				if _ = r.record(ctx, e); e.Payload.Text == "first" {
					return errors.Join(ctx.Err(), p.Publish(ctx, said("fails")))
				}
				return errBroken
			})
			w.start()
			require.NoError(w, p.Publish(w.ctx, said("never"), bus.After(longest)))
			require.NoError(w, p.Publish(w.ctx, said("first"), bus.After(-longest)))
			w.until("the follow-on event has failed", func() bool { return w.stats("c").Retried > 0 })
			<-w.soon().Done() // time in which a wrong store would deliver
			want := []string{"first", "fails"}
			if w.fake != nil { // it retries at once, and gives up after 100 attempts
				w.flush()
				want = append(want, slices.Repeat([]string{"fails"}, 99)...)
			}
			require.Equal(w, want, r.texts())
			require.Equal(w, math.MaxInt, w.stats("c").MaxBacklog)
			_ = w.bus.Stop(w.soon()) // memory would wait for the retry
		},

		"AnEventAtEveryLimitGetsThrough": func(w *world) {
			r := w.listen("c", "a")
			w.start()
			big := note{Key: strings.Repeat("é", 512), Text: strings.Repeat("x", 510<<10)}
			header := strings.Repeat("\x00", 16<<10-1)
			require.NoError(w, w.publisher("a").Publish(w.ctx, big, bus.WithHeader("h", header), bus.IdempotencyKey(big.Key)))
			w.flush()
			require.Len(w, r.events(), 1)
			require.True(w, r.events()[0].Payload == big && r.events()[0].Header("h") == header)
		},
	}
}

func operating() map[string]func(*world) {
	return map[string]func(*world){
		"APausedClientQueuesUntilResumed": func(w *world) {
			paused, other := w.listen("paused", "a"), w.listen("other", "a")
			w.start()
			require.NoError(w, w.bus.Pause(w.ctx, "paused"))
			w.publish("a", "1", "2")
			w.until("the other has both", func() bool { return len(other.events()) == 2 })
			<-w.soon().Done() // time in which a wrong store would deliver
			w.advanceFake(100 * time.Millisecond)
			s := w.stats("paused")
			require.Equal(w, []any{true, 2, 1 << 20}, []any{s.Paused, s.Backlog, s.MaxBacklog})
			require.GreaterOrEqual(w, s.OldestAge, 50*time.Millisecond)
			require.Empty(w, paused.texts())

			require.NoError(w, w.bus.Resume(w.ctx, "paused"))
			w.flush()
			require.Equal(w, []string{"1", "2"}, paused.texts())
			require.Equal(w, bus.Stats{Client: "paused", MaxBacklog: 1 << 20, Handled: 2}, w.stats("paused"))
		},

		"AnUnknownClientIsAnError": func(w *world) {
			w.listen("shipping", "a")
			_, listErr := w.bus.DeadLetters(w.ctx, "shiping", bus.Page{})
			_, redriveErr := w.bus.RedriveAll(w.ctx, "shiping")
			_, discardErr := w.bus.Discard(w.ctx, "shiping", bus.NewID())
			for _, err := range []error{listErr, redriveErr, discardErr, w.bus.Pause(w.ctx, "shiping")} {
				require.ErrorContains(w, err, `did you mean "shipping"?`)
			}
			require.Empty(w, w.dead("producer"), "a client that only publishes is known")
		},
	}
}
