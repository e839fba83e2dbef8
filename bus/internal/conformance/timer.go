package conformance

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

// muchLater is a delay that no case waits for.
const muchLater = 24 * time.Hour

// setTimer publishes the text under the name. With no delay it shows what a pending timer was replaced by.
func (w *world) setTimer(p *bus.Publisher[note], name, text string, delay time.Duration) {
	w.Helper()
	require.NoError(w, p.Publish(w.ctx, said(text), bus.Timer(name), bus.After(delay)))
}

func (w *world) pendingTimers() int { return w.stats("producer").Timers }

func timers() map[string]func(*world) {
	return map[string]func(*world){
		"ATimerFiresOnceWhenDue": func(w *world) {
			const delay = 300 * time.Millisecond
			r := w.listen("c", "a")
			w.start()
			before := w.now()
			require.NoError(w, w.publisher("a").Publish(w.ctx, said("due"), bus.Timer("t"), bus.After(delay), bus.WithHeader("h", "v")))
			w.advanceFake(delay)
			w.until("it has fired", func() bool { return len(r.events()) > 0 })
			require.GreaterOrEqual(w, w.now().Sub(before), delay-10*time.Millisecond)
			w.flush()
			require.Equal(w, []string{"due"}, r.texts())
			require.Equal(w, "v", r.events()[0].Header("h"))
			require.Zero(w, w.pendingTimers())
		},

		"PublishingAgainMovesIt": func(w *world) {
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			w.setTimer(p, "earlier", "first", muchLater)
			w.setTimer(p, "earlier", "second", -time.Hour)
			require.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				return errors.Join(
					p.Publish(ctx, said("third"), bus.Timer("later"), bus.After(50*time.Millisecond)),
					p.Publish(ctx, said("fourth"), bus.Timer("later"), bus.After(muchLater)))
			}))
			<-w.soon().Done()
			w.advanceFake(100 * time.Millisecond)
			w.flush()
			require.Equal(w, []string{"second"}, r.texts())
			require.Equal(w, 1, w.pendingTimers())
			require.Zero(w, w.stats("c").Backlog)
		},

		"CancelRemovesThatNameOfThatTopicAlone": func(w *world) {
			a, b := w.publisher("a"), w.publisher("b")
			odd := "'\x00\xff,%" + strings.Repeat("é", 500)
			for _, name := range []string{"order 93", "ORDER 93", odd} {
				w.setTimer(a, name, name[:1], muchLater)
			}
			w.setTimer(b, "order 93", "other topic", muchLater)
			require.Equal(w, 4, w.pendingTimers())
			require.NoError(w, a.Cancel(w.ctx, "order 93"))
			require.NoError(w, a.Cancel(w.ctx, "order 93"), "nothing is pending")
			require.Equal(w, 3, w.pendingTimers())
			require.NoError(w, errors.Join(a.Cancel(w.ctx, odd), a.Cancel(w.ctx, "ORDER 93"), b.Cancel(w.ctx, "order 93")))
			require.Zero(w, w.pendingTimers())
			w.start()
			require.NoError(w, w.bus.Stop(w.ctx), "memory has nothing to lose")
			require.ErrorIs(w, a.Cancel(w.ctx, "order 93"), bus.ErrStopped)
		},

		"NextTimersListsThePendingOnesAsTheyFallDue": func(w *world) {
			a := w.publisher("a")
			b, err := bus.NewPublisher(w.client("other", bus.ClientOptions{}), topic("b"))
			require.NoError(w, err)
			next := func(source string, limit int) (lines []string) {
				events, err := observe.Of(w.bus).Store.NextTimers(w.ctx, source, limit)
				require.NoError(w, err)
				for _, e := range events {
					days := e.Due.Sub(w.now()).Round(muchLater) / muchLater
					lines = append(lines, fmt.Sprintf("%s %s %s %s %d", e.Source, e.Topic, e.Key, e.Timer.Name, days))
				}
				return lines
			}
			require.Empty(w, next("", 10))

			require.NoError(w, a.Publish(w.ctx, said("only delayed"), bus.After(muchLater)))
			w.setTimer(a, "moved", "x", muchLater)
			w.setTimer(a, "cancelled", "x", muchLater)
			w.setTimer(a, "third", "x", 3*muchLater)
			w.setTimer(b, "second", "x", 2*muchLater)
			w.setTimer(a, "first", "x", muchLater)
			w.setTimer(a, "moved", "x", 4*muchLater)
			require.NoError(w, a.Cancel(w.ctx, "cancelled"))

			all := []string{"producer a k first 1", "other b k second 2", "producer a k third 3", "producer a k moved 4"}
			require.Equal(w, all, next("", 10))
			require.Equal(w, all[:2], next("", 2))
			require.Equal(w, []string{all[0], all[2]}, next("producer", 2))
			require.Equal(w, all[1:2], next("other", 1))
			require.Empty(w, next("nobody", 10))

			require.NoError(w, errors.Join(a.Cancel(w.ctx, "first"), b.Cancel(w.ctx, "second"), a.Cancel(w.ctx, "third"), a.Cancel(w.ctx, "moved")))
			require.Empty(w, next("", 10))
		},

		"ABadNameIsRefused": func(w *world) {
			p := w.publisher("a")
			for _, name := range []string{"", strings.Repeat("x", 1025)} {
				require.ErrorContains(w, p.Publish(w.ctx, said("x"), bus.Timer(name)), "use 1 to 1024")
				require.ErrorContains(w, p.Cancel(w.ctx, name), `cannot cancel a timer of "a": the timer's name`)
			}
		},

		"SettingAndCancellingFollowTheirTransaction": func(w *world) {
			p := w.publisher("a")
			w.setTimer(p, "old", "old", muchLater)
			change := func(result error) error {
				return bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
					return errors.Join(p.Cancel(ctx, "old"), p.Publish(ctx, said("x"), bus.Timer("x"), bus.After(muchLater)),
						p.Publish(ctx, said("y"), bus.Timer("y"), bus.After(muchLater)), p.Cancel(ctx, "y"),
						p.Cancel(ctx, "z"), p.Publish(ctx, said("z"), bus.Timer("z"), bus.After(muchLater)), result)
				})
			}
			require.ErrorIs(w, change(errBroken), errBroken)
			require.Equal(w, 1, w.pendingTimers())
			require.NoError(w, change(nil))
			require.Equal(w, 2, w.pendingTimers())

			require.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				undone := bus.Transact(ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error { return errors.Join(p.Cancel(ctx, "x"), errBroken) })
				require.ErrorIs(w, undone, errBroken)
				return p.Cancel(ctx, "z")
			}))
			require.Equal(w, 1, w.pendingTimers())
			require.NoError(w, w.joined(w.ctx, func(ctx context.Context, _ *sql.Tx) error { return p.Cancel(ctx, "x") }))
			require.Zero(w, w.pendingTimers())
		},

		"SettingAndCancellingFollowTheirHandler": func(w *world) {
			p := w.publisher("timeout")
			w.handle("c", attempts(1), "a", func(ctx context.Context, e event) error {
				err := errors.Join(p.Cancel(ctx, "first"), p.Cancel(ctx, "second"), p.Publish(ctx, e.Payload, bus.Timer("next"), bus.After(muchLater)))
				if e.Payload.Text == "fails" {
					return errBroken
				}
				return err
			})
			w.setTimer(p, "first", "x", muchLater)
			w.setTimer(p, "second", "x", muchLater)
			w.start()
			w.publish("a", "fails")
			w.flush()
			require.Equal(w, 2, w.pendingTimers())
			w.publish("a", "succeeds")
			w.flush()
			require.Equal(w, 1, w.pendingTimers())
		},

		"ARepeatOfAnIdempotencyKeyMovesNothing": func(w *world) {
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			require.NoError(w, p.Publish(w.ctx, said("first"), bus.Timer("t"), bus.After(muchLater), bus.IdempotencyKey("k")))
			require.NoError(w, p.Publish(w.ctx, said("repeat"), bus.Timer("t"), bus.IdempotencyKey("k")))
			w.flush()
			require.Empty(w, r.texts())
			require.Equal(w, 1, w.pendingTimers())
		},

		"ATimerThatRacesWithItsCancellationFiresOnceOrNotAtAll": func(w *world) {
			const n = 60
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			var racers sync.WaitGroup
			failures := make([]error, n)
			for i := range n {
				racers.Go(func() {
					name := strconv.Itoa(i)
					set := p.Publish(w.ctx, said(name), bus.Timer(name), bus.After(time.Duration(i%3)*20*time.Millisecond))
					time.Sleep(time.Duration(i) * 2 * time.Millisecond)
					failures[i] = errors.Join(set, p.Cancel(w.ctx, name))
				})
			}
			racers.Wait()
			require.NoError(w, errors.Join(failures...))
			require.Zero(w, w.pendingTimers())
			w.flush()
			fired := slices.Sorted(slices.Values(r.texts()))
			require.Equal(w, slices.Compact(slices.Clone(fired)), fired)
		},

		"TimersThatAreOverdueAtTheCommitFireInTheOrderOfTheirTimes": func(w *world) {
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			require.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				first := p.Publish(ctx, said("remind"), bus.Timer("remind"))
				second := p.Publish(ctx, said("expire"), bus.Timer("expire"), bus.After(time.Millisecond))
				<-w.soon().Done()
				return errors.Join(first, second)
			}))
			w.advanceFake(time.Millisecond)
			w.flush()
			require.Equal(w, []string{"remind", "expire"}, r.texts())
		},

		"ManyInOneTransactionAllFire": func(w *world) {
			const n = 2100
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			require.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) (err error) {
				for i := 0; i < n && err == nil; i++ {
					name := strconv.Itoa(i)
					err = p.Publish(ctx, note{Key: name, Text: name}, bus.Timer(name))
					if i%2 == 1 && i < 100 {
						err = errors.Join(err, p.Cancel(ctx, name), p.Publish(ctx, said(name), bus.Timer(name+" again"), bus.After(muchLater)))
					}
				}
				return err
			}))
			w.flush()
			require.Len(w, r.events(), n-50)
			require.Equal(w, 50, w.pendingTimers())
		},

		"TimersTakeNoRoomButAFullBacklogRefusesThem": func(w *world) {
			var r recorder
			w.handle("c", bus.ClientOptions{MaxBacklog: 3}, "a", r.record)
			p := w.publisher("a")
			for i := range 10 {
				w.setTimer(p, fmt.Sprint("before ", i), "x", muchLater)
			}
			w.publish("a", "1", "2", "3")
			require.ErrorIs(w, w.refusal("a"), bus.ErrFull)
			require.ErrorIs(w, p.Publish(w.soon(), said("x"), bus.Timer("at the limit"), bus.After(muchLater)), bus.ErrFull)
			require.NoError(w, p.Cancel(w.ctx, "before 0"))
			require.Equal(w, 9, w.pendingTimers())
		},

		"AllVersionsOfATopicShareItsTimers": func(w *world) {
			old, err := bus.NewPublisher(w.producer, memoTopic())
			require.NoError(w, err)
			current, err := bus.NewPublisher(w.producer, upgradedTopic())
			require.NoError(w, err)
			require.NoError(w, old.Publish(w.ctx, wrote("old"), bus.Timer("t"), bus.After(muchLater)))
			w.setTimer(current, "t", "new", muchLater)
			require.Equal(w, 1, w.pendingTimers())
			require.NoError(w, old.Cancel(w.ctx, "t"))
			require.Zero(w, w.pendingTimers())
		},
	}
}

func timersAcrossProcesses() map[string]func(*world) {
	return map[string]func(*world){
		"ATimerOutlivesItsProcessAndAnotherCanCancelIt": func(w *world) {
			w.listen("c", "a")
			p := w.publisher("a")
			w.setTimer(p, "kept", "kept", 200*time.Millisecond)
			w.setTimer(p, "cancelled", "cancelled", muchLater)
			w.reopen()
			r := w.listen("c", "a")
			require.NoError(w, w.publisher("a").Cancel(w.ctx, "cancelled"))
			w.start()
			w.until("it has fired", func() bool { return len(r.events()) > 0 })
			w.flush()
			require.Equal(w, []string{"kept"}, r.texts())
			require.Zero(w, w.pendingTimers())
		},

		"AnOverdueTimerWaitsForTheModulesOfANewProcess": func(w *world) {
			const delay = 500 * time.Millisecond
			w.setTimer(w.publisher("a"), "t", "overdue", delay)
			w.reopen()
			time.Sleep(delay)
			want := slices.Repeat([]string{"overdue"}, w.pendingTimers()) // a slow first process has fired it, to nobody
			w.listenHere("other")
			r := w.listen("new", "a")
			w.start()
			w.flush()
			require.ElementsMatch(w, want, r.texts())
		},

		"ReplicasFireEachTimerOnce": func(w *world) {
			other := w.anotherProcess()
			r := w.listenHere("a") // which, unlike a shared client, never gets an event again when a lease lapses
			w.start()
			other.start()
			var want []string
			for i := range 40 {
				name := strconv.Itoa(i)
				require.NoError(w, w.publisher("a").Publish(w.ctx, note{Key: name, Text: name}, bus.Timer(name), bus.After(100*time.Millisecond)))
				want = append(want, name)
			}
			w.until("all have fired", func() bool { return len(r.events()) >= len(want) })
			other.flush()
			w.flush()
			require.ElementsMatch(w, want, r.texts())
		},

		"ATimerIsFoundAfterARenameAndAfterTheOldNameIsDropped": func(w *world) {
			publisherOf := func(t bus.Topic[note]) *bus.Publisher[note] {
				p, err := bus.NewPublisher(w.producer, t)
				require.NoError(w, err)
				return p
			}
			w.setTimer(w.publisher("old"), "first", "x", muchLater)
			w.reopen()
			renamed := publisherOf(topic("new").FormerlyNamed("old"))
			require.NoError(w, renamed.Cancel(w.ctx, "first"))
			w.setTimer(renamed, "second", "x", muchLater)
			w.setTimer(renamed, "third", "x", muchLater)
			require.Equal(w, 2, w.pendingTimers())

			w.reopen()
			require.NoError(w, w.publisher("old").Cancel(w.ctx, "second"), "from a replica that is behind")
			w.reopen()
			w.setTimer(w.publisher("new"), "third", "moved", muchLater)
			require.Equal(w, 1, w.pendingTimers())
		},

		"StatsFollowTheirPublisher": func(w *world) {
			p, err := bus.NewPublisher(w.client("former", bus.ClientOptions{}), topic("a"))
			require.NoError(w, err)
			w.setTimer(p, "t", "x", muchLater)
			w.reopen()
			require.Equal(w, 1, w.stats("former").Timers, "it runs nowhere")
			_, err = w.bus.Register(bus.NewManifest("present", bus.FormerlyNamed("former")))
			require.NoError(w, err)
			require.Equal(w, 1, w.stats("present").Timers)
		},
	}
}
