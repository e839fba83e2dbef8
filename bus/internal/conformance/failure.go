package conformance

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func alwaysFail(context.Context, event) error { return errBroken }

func retryKeepsOrder() map[string]func(*world) {
	return map[string]func(*world){
		"AFailedEventIsRetriedInPlace": func(w *world) {
			var r recorder
			w.handle("c", attempts(3), "a", func(ctx context.Context, e event) error {
				_ = r.record(ctx, event{Payload: said(fmt.Sprint(e.Payload.Text, e.Attempt))})
				if e.Payload.Text == "bad" || e.Payload.Text == "flaky" && e.Attempt == 1 {
					return errBroken
				}
				return nil
			})
			w.publish("a", "flaky", "bad", "good")
			w.start()
			w.flush()
			require.Equal(w, []string{"flaky1", "flaky2", "bad1", "bad2", "bad3", "good1"}, r.texts())

			letters := w.dead("c")
			require.Len(w, letters, 1)
			d := letters[0]
			require.Equal(w, []any{"a", "k", "producer", 3, errBroken.Error(), ""}, []any{d.Topic, d.Key, d.Source, d.Attempts, d.Error, d.Stack})
			require.JSONEq(w, `{"key":"k","text":"bad"}`, string(d.Payload))
			s := w.stats("c")
			require.Equal(w, []int{0, 2, 3, 1}, []int{s.Backlog, int(s.Handled), int(s.Retried), s.Dead})
		},

		"APermanentErrorIsNotRetried": func(w *world) {
			w.handle("c", bus.ClientOptions{}, "a", func(context.Context, event) error {
				return fmt.Errorf("wrapped: %w", bus.Permanent(errBroken))
			})
			w.start()
			w.publish("a", "x")
			w.flush()
			require.Equal(w, 1, w.dead("c")[0].Attempts)
		},

		"ARedriveReachesThatClientAlone": func(w *world) {
			var mended atomic.Bool
			var r recorder
			w.handle("c", attempts(2), "a", func(ctx context.Context, e event) error {
				if !mended.Load() {
					return errBroken
				}
				return r.record(ctx, e)
			})
			bystander := w.listen("bystander", "a")
			w.start()
			require.NoError(w, w.publisher("a").Publish(w.ctx, said("x"), bus.WithHeader("h", "v")))
			w.publish("a", "y")
			w.flush()
			mended.Store(true)

			n, err := w.bus.Redrive(w.ctx, "c")
			require.NoError(w, err)
			require.Zero(w, n, "no IDs, no redrive")
			id := w.dead("c")[0].ID
			n, err = w.bus.Redrive(w.ctx, "c", id, id, bus.NewID())
			require.NoError(w, err)
			require.Equal(w, 1, n)
			w.flush()

			require.Equal(w, []string{"x"}, r.texts())
			e := r.events()[0]
			require.Equal(w, []any{id, 1, "v"}, []any{e.ID, e.Attempt, e.Header("h")})
			require.Equal(w, []string{"x", "y"}, bystander.texts())
			require.Len(w, w.dead("c"), 1)
		},

		"ARedrivenEventCanDieAndBeRedrivenAgain": func(w *world) {
			w.handle("c", attempts(1), "a", alwaysFail)
			w.start()
			w.publish("a", "x")
			for range 3 {
				w.flush()
				w.redriveAll("c", 1)
			}
			w.flush()
			require.Len(w, w.dead("c"), 1)
		},

		"DeadLettersArePagedAndDiscarded": func(w *world) {
			w.handle("c", attempts(1), "a", alwaysFail)
			w.start()
			w.publish("a", numbers(1, 5)...)
			w.flush()
			all := w.dead("c")
			require.Len(w, all, 5)

			n, err := w.bus.Discard(w.ctx, "c", all[1].ID, all[2].ID)
			require.NoError(w, err)
			require.Equal(w, 2, n)
			page, err := w.bus.DeadLetters(w.ctx, "c", bus.Page{After: all[1].Position, Limit: 1})
			require.NoError(w, err)
			require.Equal(w, all[3:4], page, "a page goes on after a letter that is gone")

			n, err = w.bus.DiscardAll(w.ctx, "c")
			require.NoError(w, err)
			require.Equal(w, 3, n)
			require.Empty(w, w.dead("c"))
			require.EqualValues(w, 5, w.stats("c").Dropped)
		},
	}
}

func boundedMemory() map[string]func(*world) {
	return map[string]func(*world){
		"AFullBacklogRefusesAndReachesNobody": func(w *world) {
			g := w.gate()
			w.handle("slow", bus.ClientOptions{MaxBacklog: 3}, "a", g.handle)
			r := w.listen("other", "a")
			w.start()
			accepted := w.fill("a", 3)
			if !w.durable {
				require.Len(w, accepted, 3)
			}

			p := w.publisher("a")
			err := p.Publish(w.soon(), said("refused"))
			require.ErrorIs(w, err, bus.ErrFull)
			require.ErrorContains(w, err, `"slow"`)
			require.ErrorIs(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				return p.Publish(ctx, said("refused"))
			}), bus.ErrFull)
			w.publish("b", "another topic has room")

			g.open()
			w.flush()
			w.publish("a", "last")
			w.flush()
			require.Equal(w, append(accepted, "last"), g.texts())
			require.Equal(w, g.texts(), r.texts())
		},

		"QuickTransactionsDoNotOverfillABacklog": func(w *world) {
			g, p := w.gate(), w.publisher("a")
			w.handle("c", bus.ClientOptions{MaxBacklog: 20}, "a", g.handle)
			w.start()
			accepted := 0
			for range 60 {
				err := bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, said("x")) })
				if err == nil {
					accepted++
				}
			}
			require.Equal(w, 20, accepted)
		},

		"HandledEventsGiveBackTheirRoomAtOnce": func(w *world) {
			p, handled := w.publisher("a"), make(chan struct{}, 1)
			w.handle("c", bus.ClientOptions{MaxBacklog: 4}, "a", func(context.Context, event) error {
				handled <- struct{}{}
				return nil
			})
			w.start()
			for _, text := range numbers(1, 40) {
				require.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, said(text)) }), text)
				receive(w, handled)
			}
		},

		"DeadLettersTakeRoom": func(w *world) {
			options := attempts(1)
			options.MaxBacklog = 2
			w.handle("c", options, "a", alwaysFail)
			w.start()
			w.publish("a", "1", "2")
			w.flush()
			w.fill("a", 0)
			w.flush()
			_, err := w.bus.DiscardAll(w.ctx, "c")
			require.NoError(w, err)
			w.publish("a", "3")
		},

		"AHandlerMayGoOnToTwiceTheLimit": func(w *world) {
			p, admitted := w.publisher("a"), make(chan int, 1)
			w.handle("c", bus.ClientOptions{MaxBacklog: 4}, "a", func(ctx context.Context, e event) error {
				for n := 0; e.Payload.Text == "seed"; n++ {
					if err := p.Publish(ctx, said("follow-on")); errors.Is(err, bus.ErrFull) || n == 100 {
						admitted <- n
						break
					}
				}
				return nil
			})
			w.start()
			w.publish("a", "seed")
			n := receive(w, admitted)
			require.InDelta(w, 7, n, 1)
			w.flush()
			require.EqualValues(w, n+1, w.stats("c").Handled)
		},

		"AtMostOnceDropsFailuresAndOverflow": func(w *world) {
			g := w.gate()
			w.handle("c", bus.ClientOptions{AtMostOnce: true, MaxBacklog: 3}, "a", func(ctx context.Context, e event) error {
				return errors.Join(g.handle(ctx, e), errBroken)
			})
			w.start()
			w.publish("a", "first")
			receive(w, g.entered)
			w.publish("a", numbers(1, 19)...)
			g.open()
			w.flush()
			require.Less(w, len(g.events()), 20)
			s := w.stats("c")
			require.Equal(w, []int{20, 0, 0}, []int{int(s.Dropped), int(s.Retried), s.Dead})
		},
	}
}

// fill publishes until the topic, which has that much room, is full. It returns what was accepted. A durable store
// may learn of a backlog a little late, or count an event twice while it is being sent. Transactions never wait for room.
func (w *world) fill(name string, room int) (accepted []string) {
	w.Helper()
	p := w.publisher(name)
	w.until("the backlog is full", func() bool {
		text := fmt.Sprint("filler ", len(accepted))
		err := bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, said(text)) })
		if err == nil {
			accepted = append(accepted, text)
			return false
		}
		require.ErrorIs(w, err, bus.ErrFull)
		return !w.durable || len(accepted) >= room
	})
	return accepted
}
