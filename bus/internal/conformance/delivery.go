package conformance

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func atLeastOnce() map[string]func(*world) {
	return map[string]func(*world){
		"EverySubscriberGetsWhatFollowsItsSubscription": func(w *world) {
			w.start()
			w.publish("a", "unheard")
			early, other := w.listen("early", "a"), w.listen("other", "b")
			w.publish("a", "one")
			late := w.listen("late", "a")
			w.publish("a", "two")
			w.flush()
			require.Equal(w, []string{"one", "two"}, early.texts())
			require.Equal(w, []string{"two"}, late.texts())
			require.Empty(w, other.texts())
		},

		"AnEventCarriesItsOriginCauseAndFlow": func(w *world) {
			relay := w.client("relay", bus.ClientOptions{})
			for from, to := range map[string]string{"a": "b", "b": "c"} {
				next, err := bus.NewPublisher(relay, topic(to))
				require.NoError(w, err)
				w.subscribe(relay, from, func(ctx context.Context, e event) error { return next.Publish(ctx, e.Payload) })
			}
			r := w.listen("listener", "a", "b", "c")
			w.start()
			before := w.now()
			w.publish("a", "x")
			w.flush()

			got := r.events()
			require.Len(w, got, 3)
			first := got[0]
			require.WithinRange(w, first.PublishedAt, before.Add(-time.Second), w.now().Add(time.Second))
			require.Equal(w, byte('7'), first.ID.String()[14], "a version 7 UUID")
			for i, want := range []event{
				{Topic: "a", Source: "producer"},
				{Topic: "b", Source: "relay", Cause: first.ID},
				{Topic: "c", Source: "relay", Cause: got[1].ID},
			} {
				e := got[i]
				require.Equal(w, []any{want.Topic, want.Source, want.Cause, first.ID, "k", 1}, []any{e.Topic, e.Source, e.Cause, e.Flow, e.Key, e.Attempt})
			}
		},

		"APublishWhoseContextEndsIsDeliveredOnlyIfItSucceeds": func(w *world) {
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			var accepted []string
			for i, text := range numbers(1, 30) {
				ctx, cancel := context.WithTimeout(w.ctx, time.Duration(i*i)*5*time.Microsecond)
				if err := p.Publish(ctx, said(text)); err == nil {
					accepted = append(accepted, text)
				}
				cancel()
			}
			w.publish("a", "last")
			w.flush()
			require.Equal(w, append(accepted, "last"), r.texts())
		},

		"AnyTextSurvives": func(w *world) {
			const odd = "nul\x00 'quote\" \r\nnew line > * . é😀 %41 "
			var r recorder
			w.handle("odd.name", attempts(1), "odd.topic", func(ctx context.Context, e event) error {
				return errors.Join(r.record(ctx, e), errors.New(odd))
			})
			w.start()
			require.NoError(w, w.publisher("odd.topic").Publish(w.ctx, note{Key: odd, Text: odd}, bus.WithHeader("X.odd_Name", odd), bus.IdempotencyKey(odd)))
			w.flush()
			require.Equal(w, []string{odd}, r.texts())
			require.Equal(w, odd, r.events()[0].Key)
			require.Equal(w, odd, r.events()[0].Header("X.odd_Name"))
			require.Equal(w, odd, w.dead("odd.name")[0].Error)
		},

		"OnceOutlastsRetriesRedrivesAndRepeatedIDs": func(w *world) {
			count := w.counter()
			var mended atomic.Bool
			for _, name := range []string{"first", "second"} {
				w.handle(name, attempts(2), "a", func(ctx context.Context, _ event) error {
					if err := bus.Once(ctx, w.DB, increment); err != nil || mended.Load() {
						return err
					}
					return errBroken
				})
			}
			w.start()
			p, id := w.publisher("a"), bus.NewID()
			require.NoError(w, p.Publish(w.ctx, said("x"), bus.WithID(id)))
			w.publish("a", "y")
			w.flush()
			mended.Store(true)
			w.redriveAll("first", 2)
			w.flush()
			require.NoError(w, p.Publish(w.ctx, said("x"), bus.WithID(id)))
			w.flush()
			require.Equal(w, 4, count(), "two events for two clients")
			require.EqualValues(w, 3, w.stats("first").Handled)
		},

		"OnceThatFailedRunsAgain": func(w *world) {
			count := w.counter()
			w.handle("c", attempts(3), "a", func(ctx context.Context, e event) error {
				return bus.Transact(ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
					if err := bus.Once(ctx, w.DB, increment); err != nil || e.Attempt == 2 {
						return err
					}
					return errBroken
				})
			})
			w.start()
			w.publish("a", "x")
			w.flush()
			require.Equal(w, 1, count())
		},

		"SubscribeAllHearsEveryTopic": func(w *world) {
			var r recorder
			_, err := bus.SubscribeAll(w.ctx, w.client("audit", bus.ClientOptions{}), func(ctx context.Context, e bus.Event[any]) error {
				return r.record(ctx, event{Payload: said(e.Topic + e.Payload.(note).Text)})
			})
			require.NoError(w, err)
			w.start()
			w.publish("a", "1")
			w.publish("b", "2")
			w.flush()
			require.Equal(w, []string{"a1", "b2"}, r.texts())
		},
	}
}

func order() map[string]func(*world) {
	return map[string]func(*world){
		"HoldsForEachKeyAcrossTopicsAndWorkers": func(w *world) {
			const keys, each = 8, 20
			var r recorder
			options := attempts(3)
			options.Workers = 4
			c := w.client("c", options)
			topics := []*bus.Publisher[note]{w.publisher("a"), w.publisher("b")}
			for _, name := range []string{"a", "b"} {
				w.subscribe(c, name, func(ctx context.Context, e event) error {
					if e.Payload.Text == "7" && e.Attempt == 1 {
						return errBroken
					}
					return r.record(ctx, e)
				})
			}
			w.start()
			var publishers sync.WaitGroup
			for key := range keys {
				publishers.Go(func() {
					for i := range each {
						send := func(ctx context.Context, _ *sql.Tx) error {
							return topics[i%2].Publish(ctx, note{Key: strconv.Itoa(key), Text: strconv.Itoa(i)})
						}
						if i%3 == 0 {
							assert.NoError(w, bus.Transact(w.ctx, w.DB, send))
						} else {
							assert.NoError(w, send(w.ctx, nil))
						}
					}
				})
			}
			publishers.Wait()
			w.flush()
			next := map[string]int{}
			for _, e := range r.events() {
				require.Equal(w, strconv.Itoa(next[e.Key]), e.Payload.Text, "key %s", e.Key)
				next[e.Key]++
			}
			require.Len(w, r.events(), keys*each)
		},

		"ConflictingTransactionsArriveInCommitOrder": func(w *world) {
			const writers, each = 4, 15
			w.counter()
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			var group sync.WaitGroup
			for range writers {
				group.Go(func() {
					for range each {
						assert.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, tx *sql.Tx) error {
							var n int
							if err := tx.QueryRowContext(ctx, "UPDATE counter SET n = n + 1 RETURNING n").Scan(&n); err != nil {
								return err
							}
							return p.Publish(ctx, said(strconv.Itoa(n)))
						}))
					}
				})
			}
			group.Wait()
			w.flush()
			require.Equal(w, numbers(1, writers*each), r.texts())
		},

		"AnEventWithoutAKeyHasItsTopicsName": func(w *world) {
			r := w.listen("c", "a")
			w.start()
			require.NoError(w, w.publisher("a").Publish(w.ctx, note{}))
			w.flush()
			require.Equal(w, "a", r.events()[0].Key)
		},

		"OneWorkerRunsOneHandlerAtATime": func(w *world) {
			var running, overlaps, calls atomic.Int32
			w.handle("c", bus.ClientOptions{}, "a", func(context.Context, event) error {
				if running.Add(1) > 1 {
					overlaps.Add(1)
				}
				runtime.Gosched()
				running.Add(-1)
				calls.Add(1)
				return nil
			})
			p := w.publisher("a")
			for _, key := range numbers(1, 40) {
				require.NoError(w, p.Publish(w.ctx, note{Key: key}))
			}
			w.start()
			w.flush()
			require.EqualValues(w, 40, calls.Load())
			require.Zero(w, overlaps.Load())
		},

		"SeveralWorkersRunKeysSideBySide": func(w *world) {
			g := w.gate()
			w.handle("c", bus.ClientOptions{Workers: 3}, "a", g.handle)
			p := w.publisher("a")
			for _, key := range numbers(1, 40) {
				require.NoError(w, p.Publish(w.ctx, note{Key: key}))
			}
			w.start()
			w.until("three handlers run", func() bool { return w.stats("c").Running == 3 })
			g.open()
			w.flush()
			require.Len(w, g.events(), 40)
		},
	}
}

func numbers(from, to int) (texts []string) {
	for n := from; n <= to; n++ {
		texts = append(texts, strconv.Itoa(n))
	}
	return texts
}

func isolation() map[string]func(*world) {
	return map[string]func(*world){
		"AStuckSubscriberDelaysNobodyElse": func(w *world) {
			g := w.gate()
			w.handle("stuck", bus.ClientOptions{}, "a", g.handle)
			r := w.listen("healthy", "a")
			w.start()
			w.publish("a", numbers(1, 20)...)
			w.until("the healthy one has all", func() bool { return len(r.events()) == 20 })
			g.open()
			w.flush()
			require.Equal(w, r.texts(), g.texts())
		},

		"APanicOrGoexitCostsOnlyThatEvent": func(w *world) {
			var survivor recorder
			w.handle("reckless", attempts(2), "a", func(ctx context.Context, e event) error {
				switch e.Payload.Text {
				case "panic":
					panic(fmt.Sprint("boom ", e.Attempt))
				case "goexit":
					runtime.Goexit()
				}
				return survivor.record(ctx, e)
			})
			r := w.listen("healthy", "a")
			w.start()
			w.publish("a", "panic", "goexit", "fine")
			w.flush()
			require.Equal(w, []string{"panic", "goexit", "fine"}, r.texts())
			require.Equal(w, []string{"fine"}, survivor.texts())
			letters := w.dead("reckless")
			require.Len(w, letters, 2)
			require.Contains(w, letters[0].Error, "boom 2")
			require.Contains(w, letters[0].Stack, "conformance/delivery.go")
			require.Contains(w, letters[1].Error, "Goexit")
		},
	}
}

func handlersContext() map[string]func(*world) {
	return map[string]func(*world){
		"ThePublishersValuesAndCancellationStayBehind": func(w *world) {
			type secret struct{}
			g, seen := w.gate(), make(chan []any, 1)
			w.handle("c", bus.ClientOptions{}, "a", func(ctx context.Context, e event) error {
				g.wait()
				_, hasDeadline := ctx.Deadline()
				seen <- []any{ctx.Err(), ctx.Value(secret{}), hasDeadline, e.Header("tenant")}
				return nil
			})
			w.start()
			request, cancel := context.WithCancel(context.WithValue(w.ctx, secret{}, "password"))
			require.NoError(w, bus.Transact(request, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				return w.publisher("a").Publish(ctx, said("x"), bus.WithHeader("tenant", "mugshop"))
			}))
			cancel()
			g.open()
			require.Equal(w, []any{nil, nil, false, "mugshop"}, receive(w, seen))
		},

		"EachAttemptHasAFreshDeadline": func(w *world) {
			options := attempts(2)
			options.Timeout = 20 * time.Millisecond
			deadlines := make(chan time.Time, 2)
			w.handle("c", options, "a", func(ctx context.Context, _ event) error {
				deadline, _ := ctx.Deadline()
				deadlines <- deadline
				<-ctx.Done()
				return ctx.Err()
			})
			w.start()
			w.publish("a", "x")
			w.flush()
			first, second := receive(w, deadlines), receive(w, deadlines)
			require.GreaterOrEqual(w, second.Sub(first), options.Timeout)
			require.Contains(w, w.dead("c")[0].Error, "deadline exceeded")
		},
	}
}
