package conformance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Keys that JetStream puts in other partitions than "k".
const otherKey, thirdKey = "other", "third"

// later is a handler that records its calls, and asks for an hour's wait at the text "later" until it is mended.
type later struct {
	recorder
	mended atomic.Bool
}

func (l *later) handle(ctx context.Context, e event) error {
	_ = l.record(ctx, e)
	if e.Payload.Text == "later" && !l.mended.Load() {
		return fmt.Errorf("wrapped: %w", bus.RetryAfter(time.Hour, errBroken))
	}
	return nil
}

// freeingWorkers is the fewest workers with which a waiting retry holds up only its key.
func (w *world) freeingWorkers() bus.ClientOptions {
	if w.durable || w.fake != nil {
		return bus.ClientOptions{}
	}
	return bus.ClientOptions{Workers: 2}
}

func (w *world) publishKeyed(key string, texts ...string) {
	w.Helper()
	p := w.publisher("a")
	for _, text := range texts {
		require.NoError(w, p.Publish(w.ctx, note{Key: key, Text: text}))
	}
}

// waiting waits until that many events of the client are waiting, and returns them.
func (w *world) waiting(client string, n int) (events []bus.WaitingEvent) {
	w.Helper()
	w.until(fmt.Sprint(n, " events are waiting"), func() bool {
		var err error
		events, err = w.bus.WaitingEvents(w.ctx, client, bus.Page{})
		require.NoError(w, err)
		return len(events) == n
	})
	return events
}

// act calls RetryNow or GiveUp for client "c", and checks how many events that found.
func (w *world) act(action func(context.Context, string, ...bus.ID) (int, error), want int, ids ...bus.ID) {
	w.Helper()
	n, err := action(w.ctx, "c", ids...)
	require.NoError(w, err)
	require.Equal(w, want, n)
}

func (w *world) untilCalled(r *recorder, text string) {
	w.Helper()
	w.until(text+" is handled", func() bool { return slices.Contains(r.texts(), text) })
}

func waitingRetries() map[string]func(*world) {
	cases := map[string]func(*world){
		"AWaitingEventHoldsUpOnlyItsKey": func(w *world) {
			var l later
			w.handle("c", w.freeingWorkers(), "a", l.handle)
			w.publish("a", "later", "behind")
			w.publishKeyed(thirdKey, "later")
			w.start()
			waiting := w.waiting("c", 2)
			w.publishKeyed(otherKey, "passes")
			w.untilCalled(&l.recorder, "passes")
			require.Equal(w, []string{"later", "later", "passes"}, l.texts())

			l.mended.Store(true)
			w.act(w.bus.RetryNow, 2, waiting[0].ID, waiting[1].ID)
			w.flush()
			require.ElementsMatch(w, []string{"later", "later", "behind"}, l.texts()[3:])
		},

		"WaitingEventsArePaged": func(w *world) {
			w.handle("c", w.freeingWorkers(), "a", new(later).handle)
			for _, key := range []string{"k", otherKey, thirdKey} {
				w.publishKeyed(key, "later")
			}
			w.start()
			all := w.waiting("c", 3)
			w.act(w.bus.GiveUp, 1, all[0].ID)
			page, err := w.bus.WaitingEvents(w.ctx, "c", bus.Page{After: all[0].Position, Limit: 1})
			require.NoError(w, err)
			require.Equal(w, all[1:2], page, "a page goes on after an event that is gone")
			_, err = w.bus.WaitingEvents(w.ctx, "nobody", bus.Page{})
			require.ErrorIs(w, err, driver.ErrNoClient)
			w.act(w.bus.GiveUp, 2, all[1].ID, all[2].ID) // or Stop would wait for them in memory
		},

		"RetryAfterSpendsNoAttemptAndPublishesNothing": func(w *world) {
			var r recorder
			p, heard := w.publisher("b"), w.listen("listener", "b")
			w.handle("c", attempts(1), "a", func(ctx context.Context, e event) error {
				_ = r.record(ctx, e)
				calls := len(r.events())
				if err := p.Publish(ctx, said(fmt.Sprint(calls))); err != nil || calls == 4 {
					return err
				}
				return bus.RetryAfter(-time.Second, nil)
			})
			w.start()
			w.publish("a", "x")
			w.until("the fourth call", func() bool {
				w.advanceFake(20 * time.Millisecond)
				return len(r.events()) == 4
			})
			w.flush()
			require.Equal(w, 1, r.events()[3].Attempt)
			require.Equal(w, []string{"4"}, heard.texts())
			s := w.stats("c")
			require.Equal(w, []int{1, 3, 0, 0}, []int{int(s.Handled), int(s.Retried), s.Waiting, s.Dead})
		},

		"PermanentAndAtMostOnceOverruleRetryAfter": func(w *world) {
			w.handle("c", bus.ClientOptions{}, "a", func(context.Context, event) error {
				return bus.RetryAfter(time.Hour, bus.Permanent(errBroken))
			})
			w.handle("once", bus.ClientOptions{AtMostOnce: true}, "a", new(later).handle)
			w.start()
			w.publish("a", "later")
			w.flush()
			require.Len(w, w.dead("c"), 1)
			require.EqualValues(w, 1, w.stats("once").Dropped)
		},

		"AWaitingEventKeepsTheStartOfAnyError": func(w *world) {
			w.handle("c", bus.ClientOptions{}, "a", func(context.Context, event) error {
				return bus.RetryAfter(time.Hour, fmt.Errorf("a\x00\xff%s", strings.Repeat("é", 5000)))
			})
			w.start()
			w.publish("a", "x")
			waiting := w.waiting("c", 1)[0]
			require.True(w, strings.HasPrefix(waiting.Error, "a\x00?éé") && utf8.ValidString(waiting.Error), "%q", waiting.Error)
			require.LessOrEqual(w, len(waiting.Error), 1024)
			w.act(w.bus.GiveUp, 1, waiting.ID)
			require.Equal(w, driver.GivenUp+waiting.Error, w.dead("c")[0].Error)
		},
	}
	for name, workers := range map[string]int{"WithOneWorker": 1, "WithFourWorkers": 4} {
		options := bus.ClientOptions{Workers: workers, Retry: bus.Retry{Min: time.Millisecond}}
		cases["RetryNowEndsTheWait"+name] = func(w *world) { retryNowEndsTheWait(w, options) }
		cases["GiveUpMakesADeadLetterWhilePaused"+name] = func(w *world) { giveUpWhilePaused(w, options) }
		cases["GiveUpLetsARunningAttemptFinish"+name] = func(w *world) { giveUpWhileRunning(w, options) }
	}
	return cases
}

func retryNowEndsTheWait(w *world, options bus.ClientOptions) {
	var l later
	w.handle("c", options, "a", func(ctx context.Context, e event) error {
		if e.Payload.Text == "later" && e.Attempt == 1 {
			return errBroken
		}
		return l.handle(ctx, e)
	})
	w.start()
	w.publish("a", "later", "behind")
	var waiting bus.WaitingEvent
	w.until("the second attempt has asked for a wait", func() bool {
		waiting = w.waiting("c", 1)[0]
		return strings.HasPrefix(waiting.Error, "wrapped")
	})
	first := l.events()[0]
	require.Equal(w, []any{first.ID, "a", "k", "producer", 1, "wrapped: broken on purpose"},
		[]any{waiting.ID, waiting.Topic, waiting.Key, waiting.Source, waiting.Attempts, waiting.Error})
	require.WithinDuration(w, first.PublishedAt.Add(time.Hour), waiting.RetryAt, patience)
	s := w.stats("c")
	require.Equal(w, []int{2, 1}, []int{s.Backlog, s.Waiting})

	l.mended.Store(true)
	w.act(w.bus.RetryNow, 0)
	w.act(w.bus.RetryNow, 1, waiting.ID, waiting.ID, bus.NewID())
	w.flush()
	require.Equal(w, []string{"later", "later", "behind"}, l.texts())
	require.Equal(w, 2, l.events()[1].Attempt)
	w.act(w.bus.RetryNow, 0, waiting.ID)
	w.act(w.bus.GiveUp, 0, waiting.ID)
	require.Zero(w, w.stats("c").Waiting)
}

func giveUpWhilePaused(w *world, options bus.ClientOptions) {
	var l later
	w.handle("c", options, "a", l.handle)
	w.start()
	behind := bus.NewID()
	w.publish("a", "later")
	require.NoError(w, w.publisher("a").Publish(w.ctx, said("behind"), bus.WithID(behind)))
	id := w.waiting("c", 1)[0].ID
	require.NoError(w, w.bus.Pause(w.ctx, "c"))

	w.act(w.bus.GiveUp, 1, id, behind)
	letters := w.dead("c")
	require.Len(w, letters, 1)
	require.Equal(w, []any{id, 0, driver.GivenUp + "wrapped: broken on purpose"}, []any{letters[0].ID, letters[0].Attempts, letters[0].Error})
	require.JSONEq(w, `{"key":"k","text":"later"}`, string(letters[0].Payload))
	s := w.stats("c")
	require.Equal(w, []int{1, 0, 1}, []int{s.Backlog, s.Waiting, s.Dead})

	require.NoError(w, w.bus.Resume(w.ctx, "c"))
	w.flush()
	l.mended.Store(true)
	w.redriveAll("c", 1)
	w.flush()
	require.Equal(w, []string{"later", "behind", "later"}, l.texts())
}

func giveUpWhileRunning(w *world, options bus.ClientOptions) {
	var r recorder
	g := w.gate()
	w.handle("c", options, "a", func(ctx context.Context, e event) error {
		if e.Attempt == 2 {
			g.wait()
		}
		_ = r.record(ctx, e)
		if e.Payload.Text == "bad" {
			return errBroken
		}
		return nil
	})
	w.start()
	w.publish("a", "bad", "behind")
	receive(w, g.entered)
	w.act(w.bus.GiveUp, 1, w.waiting("c", 1)[0].ID)
	g.open()
	w.flush()
	require.Equal(w, []string{"bad", "bad", "behind"}, r.texts())
	s := w.stats("c")
	require.Equal(w, []int{0, 0, 1}, []int{s.Backlog, s.Waiting, s.Dead})
}

func waitingAcrossProcesses() map[string]func(*world) {
	// leaveWaiting stops a process in which an event waits, and opens the next.
	leaveWaiting := func(w *world) bus.WaitingEvent {
		w.handle("c", bus.ClientOptions{}, "a", new(later).handle)
		w.start()
		w.publish("a", "later", "behind")
		waiting := w.waiting("c", 1)[0]
		w.reopen()
		return waiting
	}
	restart := func(w *world) *recorder {
		r := w.listen("c", "a")
		w.start()
		return r
	}
	return map[string]func(*world){
		"RetryAfterSurvivesARestart": func(w *world) {
			before := leaveWaiting(w)
			r := restart(w)
			w.publishKeyed(otherKey, "passes")
			w.untilCalled(r, "passes")
			require.Equal(w, before, w.waiting("c", 1)[0])
			require.Equal(w, []string{"passes"}, r.texts())
		},

		"RetryNowNeedsNoRunningClient": func(w *world) {
			waiting := leaveWaiting(w)
			w.act(w.bus.RetryNow, 1, waiting.ID)
			r := restart(w)
			w.flush()
			require.Equal(w, []string{"later", "behind"}, r.texts())
		},

		"GiveUpNeedsNoRunningClient": func(w *world) {
			waiting := leaveWaiting(w)
			w.act(w.bus.GiveUp, 1, waiting.ID)
			require.Len(w, w.dead("c"), 1)
			r := restart(w)
			w.flush()
			require.Equal(w, []string{"behind"}, r.texts())
		},

		"AnOperatorReachesTheProcessThatRunsTheClient": func(w *world) {
			var l later
			w.handle("c", bus.ClientOptions{}, "a", l.handle)
			w.start()
			w.publish("a", "later", "behind")
			id := w.waiting("c", 1)[0].ID

			w.open() // the operator's process
			w.act(w.bus.RetryNow, 1, id)
			w.until("it has run again", func() bool { return len(l.events()) == 2 })
			w.act(w.bus.GiveUp, 1, id)
			w.untilCalled(&l.recorder, "behind")
			require.Equal(w, []string{"later", "later", "behind"}, l.texts())
			require.Len(w, w.dead("c"), 1)
		},
	}
}
