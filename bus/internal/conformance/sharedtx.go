package conformance

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func sharedTransactions() map[string]func(*journal) {
	return map[string]func(*journal){
		"QueuedEventsShareACommitAndKeepTheirOwnCause": func(j *journal) {
			c, p := j.writer(attempts(1)), j.publisher("out")
			for _, name := range []string{"a", "b"} {
				j.subscribeTx(c, topic(name), func(ctx context.Context, tx *sql.Tx, e event) error {
					return errors.Join(j.write(ctx, tx, e), p.Publish(ctx, e.Payload))
				})
			}
			out := j.listen("listener", "out")
			j.queue(topic("a"), "k", numbers(0, 9)...)
			j.queue(topic("b"), "k", numbers(10, 19)...)
			j.queue(topic("a"), otherKey, numbers(20, 29)...)
			j.run()

			require.Equal(j, numbers(0, 19), j.rows("k"))
			require.Equal(j, numbers(20, 29), j.rows(otherKey))
			require.Less(j, j.transactions(), 30)
			j.requireCounts(counts{handled: 30})
			require.ElementsMatch(j, numbers(0, 29), out.texts())
			causes := map[note]event{}
			for _, e := range j.calls.events() {
				causes[e.Payload] = e
			}
			for _, e := range out.events() {
				require.Equal(j, []bus.ID{causes[e.Payload].ID, causes[e.Payload].Flow}, []bus.ID{e.Cause, e.Flow})
			}
		},

		"OnlyTheEventThatFailsSpendsAttempts": onlyTheEventThatFailsSpendsAttempts,

		"ARepeatedIDIsAppliedOnce": func(j *journal) {
			c := j.writer(attempts(1))
			j.subscribeTx(c, topic("tx"), j.write)
			j.subscribe(c, "once", j.writeOnce)
			ids := map[string]bus.ID{"1": bus.NewID(), "2": bus.NewID(), "3": bus.NewID(), "4": bus.NewID()}
			publish := func(name string, texts ...string) {
				for _, text := range texts {
					publishOn(j.world, topic(name), said(text), bus.WithID(ids[text]))
				}
			}
			publish("once", "1")
			publish("tx", "2", "1", "3", "3", "4")
			publish("once", "2", "4")
			j.run()
			require.Equal(j, numbers(1, 4), j.rows("k"))
			j.requireCounts(counts{handled: 8})
		},

		"KeysKeepTheirOrderAcrossAllKindsOfHandler": func(j *journal) {
			c, keys := j.writer(attempts(2)), []string{"k", otherKey}
			failAtFirst := func(events ...event) error {
				if slices.ContainsFunc(events, func(e event) bool { return e.Attempt == 1 && e.Payload.Text[len(e.Payload.Text)-1] == '7' }) {
					return errBroken
				}
				return nil
			}
			j.subscribe(c, "plain", j.writeOnce)
			j.subscribeTx(c, topic("tx"), func(ctx context.Context, tx *sql.Tx, e event) error {
				return errors.Join(j.write(ctx, tx, e), failAtFirst(e))
			})
			j.subscribeBatch(c, topic("batch"), func(ctx context.Context, events []event) error {
				if err := failAtFirst(events...); err != nil {
					return err
				}
				return j.writeAll(ctx, events)
			})
			for i, name := range []string{"batch", "tx", "plain", "batch", "tx", "batch"} {
				for _, key := range keys {
					j.queue(topic(name), key, numbers(3*i, 3*i+2)...)
				}
			}
			j.run()
			for _, key := range keys {
				require.Equal(j, numbers(0, 17), j.rows(key))
			}
			j.requireCounts(counts{handled: 36, retried: 2})
		},

		"PauseEndsAGroupBetweenEvents": func(j *journal) {
			g, _ := j.holdAtThird()
			j.whileHeld(g, func() error { return j.bus.Pause(j.ctx, "c") })
			j.until("no handler runs", func() bool { return j.stats("c").Running == 0 })
			j.requireStoppedAtThird()
			require.NoError(j, j.bus.Resume(j.ctx, "c"))
			j.flush()
			require.Equal(j, numbers(0, 9), j.rows("k"))
			j.requireCounts(counts{handled: 10})
		},

		"UnsubscribeCountsTheRestOfAGroupAsDropped": func(j *journal) {
			g, subscription := j.holdAtThird()
			j.whileHeld(g, func() error { return subscription.Unsubscribe(j.ctx) })
			j.until("each event is counted", func() bool {
				s := j.stats("c")
				return s.Handled+s.Dropped >= 10 && s.Backlog == 0
			})
			j.requireStoppedAtThird()
			handled := len(j.rows("k"))
			j.requireCounts(counts{handled: handled, dropped: 10 - handled})
		},

		"StopLosesNoEventOfAGroup": func(j *journal) {
			g, _ := j.holdAtThird()
			stopped := j.beginStop()
			g.open()
			require.NoError(j, receive(j.world, stopped))
			if j.durable {
				require.NotContains(j, j.calls.texts(), "3")
				j.reopen()
				j.subscribeTx(j.writer(attempts(1)), topic("a"), j.write)
				j.run()
			}
			require.Equal(j, numbers(0, 9), j.rows("k"))
		},

		"AHandlerThatCommitsByItselfLosesNoLaterEvent": func(j *journal) {
			p := j.publisher("out")
			var committed atomic.Bool
			j.subscribeTx(j.writer(attempts(2)), topic("a"), func(ctx context.Context, tx *sql.Tx, e event) error {
				if e.Payload.Text == "commits" && !committed.Swap(true) {
					return tx.Commit()
				}
				return p.Publish(ctx, e.Payload) // which does not notice that tx has ended
			})
			out := j.listen("listener", "out")
			j.queue(topic("a"), "k", "before", "commits", "1", "2")
			j.run()
			require.Subset(j, out.texts(), []string{"1", "2"})
			require.Empty(j, j.dead("c"))
		},

		"AtMostOnceEventsShareNothing": func(j *journal) {
			j.subscribeTx(j.writer(bus.ClientOptions{AtMostOnce: true}), topic("a"), func(ctx context.Context, tx *sql.Tx, e event) error {
				if err := j.write(ctx, tx, e); err != nil || e.Payload.Text != "2" {
					return err
				}
				return errBroken
			})
			j.queue(topic("a"), "k", numbers(0, 3)...)
			j.run()
			require.Equal(j, numbers(0, 3), j.calls.texts())
			require.Equal(j, []string{"0", "1", "3"}, j.rows("k"))
			j.requireCounts(counts{handled: 3, dropped: 1})
		},
	}
}

// holdAtThird queues ten events, and returns once the handler of the third waits at the gate.
func (j *journal) holdAtThird() (*gate, *bus.Subscription) {
	g := j.gate()
	s := j.subscribeTx(j.writer(attempts(1)), topic("a"), func(ctx context.Context, tx *sql.Tx, e event) error {
		if e.Payload.Text == "2" {
			g.wait()
		}
		return j.write(ctx, tx, e)
	})
	j.queue(topic("a"), "k", numbers(0, 9)...)
	j.start()
	receive(j.world, g.entered)
	return g, s
}

// whileHeld makes the call, and opens the gate. It does so early on a durable
// store, where the call may need the connection or the lock that the handler has.
func (j *journal) whileHeld(g *gate, call func() error) {
	j.Helper()
	if j.durable {
		timer := time.AfterFunc(200*time.Millisecond, g.open)
		defer timer.Stop()
	}
	require.NoError(j, call())
	select {
	case <-g.opened:
		j.openedEarly = true
	default:
		g.open()
	}
}

func (j *journal) requireStoppedAtThird() {
	j.Helper()
	if !j.openedEarly {
		require.NotContains(j, j.calls.texts(), "3")
	}
}

func onlyTheEventThatFailsSpendsAttempts(j *journal) {
	// Only PostgreSQL has this constraint, and only there does a failed statement spoil the transaction.
	_, err := j.DB.ExecContext(j.ctx, "CREATE TABLE seats (n INTEGER, UNIQUE (n) DEFERRABLE INITIALLY DEFERRED)")
	onPostgres := err == nil
	bad := []string{"error", "panic", "permanent", "unreadable", "flaky", "later"}
	if onPostgres {
		bad = append(bad, "statement", "overlooked", "commit")
	}
	bad = append(bad, "goexit") // the last, as no group forms for a while after it

	p := j.publisher("out")
	var askedForLater atomic.Bool
	j.subscribeTx(j.writer(attempts(2)), brokenMemos(), func(ctx context.Context, tx *sql.Tx, e event) error {
		if err := errors.Join(j.write(ctx, tx, e), p.Publish(ctx, e.Payload)); err != nil {
			return err
		}
		var err error
		switch text := e.Payload.Text; {
		case text == "error", text == "flaky" && e.Attempt == 1:
			err = errBroken
		case text == "panic":
			panic("boom")
		case text == "goexit":
			runtime.Goexit()
		case text == "permanent":
			err = bus.Permanent(errBroken)
		case text == "later" && !askedForLater.Swap(true):
			err = bus.RetryAfter(time.Millisecond, errBroken)
		case text == "statement":
			_, err = tx.ExecContext(ctx, "SELECT 1/0")
		case text == "overlooked":
			_, _ = tx.ExecContext(ctx, "SELECT 1/0")
		case text == "commit":
			_, err = tx.ExecContext(ctx, "INSERT INTO seats VALUES (1), (1)")
		}
		return err
	})
	out := j.listen("listener", "out")

	// After a failure, groups start small. Three good events put the next bad one in the middle of one.
	var want []string
	for i, text := range bad {
		good := numbers(3*i, 3*i+2)
		want = append(want, good...)
		if text == "unreadable" {
			j.queue(brokenMemos(), "k", good...)
			publishOn(j.world, memoTopic(), wrote(text))
			continue
		}
		j.queue(brokenMemos(), "k", append(good, text)...)
		if text == "flaky" || text == "later" {
			want = append(want, text)
		}
	}
	j.queue(brokenMemos(), "k", "last")
	want = append(want, "last")
	j.start()
	j.untilHandled(len(want))

	require.Equal(j, want, j.rows("k"))
	require.Equal(j, want, out.texts())
	for _, e := range j.calls.events() {
		assert.True(j, e.Attempt == 1 || slices.Contains(bad, e.Payload.Text), "%q has spent an attempt", e.Payload.Text)
	}
	var spent []int
	for _, letter := range j.dead("c") {
		spent = append(spent, letter.Attempts)
	}
	require.Equal(j, []int{2, 2, 1, 1}, spent[:4])
	require.Equal(j, slices.Repeat([]int{2}, len(bad)-6), spent[4:])
	// All but two were retried: the permanent and the unreadable one.
	j.requireCounts(counts{handled: len(want), retried: len(bad) - 2, dead: len(bad) - 2})
}

func replayedGroups() map[string]func(*world) {
	return map[string]func(*world){
		"AModuleCanChangeBetweenOnceTxAndBatch": func(w *world) {
			j, began := w.journal(1), time.Now().Add(-time.Minute)
			kinds := []func(*bus.Client){
				func(c *bus.Client) { j.subscribe(c, "a", j.writeOnce) },
				func(c *bus.Client) { j.subscribeTx(c, topic("a"), j.write) },
				func(c *bus.Client) { j.subscribeBatch(c, topic("a"), j.writeAll) },
			}
			for i, kind := range []int{0, 1, 2, 0} {
				if i > 0 {
					j.reopen()
				}
				kinds[kind](j.writer(attempts(1)))
				j.queue(topic("a"), "k", numbers(5*i, 5*i+4)...)
				require.NoError(j, j.bus.Replay(j.ctx, "c", began))
				j.run()
				require.Equal(j, numbers(0, 5*i+4), j.rows("k"))
				j.requireCounts(counts{handled: 5*i + 5})
			}
		},
	}
}
