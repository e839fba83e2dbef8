package console_test

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// mailReplica is a process whose module "mail" has that handler for placed orders.
func mailReplica(t *testing.T, store bus.Store, handler func(context.Context, bus.Event[order]) error) *rig {
	r := emptyRig(t, store, console.Options{AllowChanges: true})
	r.placed = publisher(r, placedTopic)
	subscribe(r, r.client("mail", bus.ClientOptions{Workers: 2}), placedTopic, handler)
	require.NoError(t, r.bus.Start(t.Context()))
	return r
}

func refusing(text string) func(context.Context, bus.Event[order]) error {
	return func(context.Context, bus.Event[order]) error { return bus.Permanent(errors.New(text)) }
}

func accepting(context.Context, bus.Event[order]) error { return nil }

// delivery returns what the flow of the one event that the query finds tells of its one subscriber.
func (r *rig) delivery(query string) consoleapi.Delivery {
	r.Helper()
	found := r.search(query)
	require.Len(r, found, 1)
	deliveries := r.flowOf(found[0].Event)[0].Deliveries
	require.Len(r, deliveries, 1)
	require.Equal(r, found[0].Deliveries[0].State, deliveries[0].State)
	return deliveries[0]
}

func (r *rig) stop() { require.NoError(r, r.bus.Stop(r.Context())) }

func TestDiscardShowsOnAnotherReplicaAndAfterARestart(t *testing.T) {
	onDurableStores(t, func(t *testing.T, open func() bus.Store) {
		a := newRigOn(t, open(), console.Options{AllowChanges: true})
		a.broken.Store(true)
		a.place(order{ID: "93"})
		b := newRigOn(t, open(), console.Options{})
		began := time.Now().Truncate(time.Millisecond)
		require.Equal(t, 1, a.post("discard", discardAll))
		a.stop()

		for _, r := range []*rig{b, newRigOn(t, open(), console.Options{})} {
			assert.Equal(t, []string{"order-shipped mugshop/93 mail:discarded", "order-placed mugshop/93 shipping:handled"}, summary(r.search("93")))
			d := r.delivery("shipped")
			assert.Equal(t, "smtp is down: mugshop/93", d.Error)
			assert.WithinRange(t, d.At, began, time.Now())
		}
	})
}

func TestStoreOverrulesWhatAReplicaRemembers(t *testing.T) {
	onDurableStores(t, func(t *testing.T, open func() bus.Store) {
		b := mailReplica(t, open(), refusing("550"))
		b.place(order{ID: "93"})
		b.stop() // its console still answers

		a := mailReplica(t, open(), refusing("552"))
		a.post("redrive", discardAll)
		a.flush()
		a.stop()
		d := b.delivery("93")
		assert.Equal(t, []any{consoleapi.Dead, "552"}, []any{d.State, d.Error})
		assert.Equal(t, "552", d.Attempts[len(d.Attempts)-1].Error)

		a = mailReplica(t, open(), accepting)
		a.post("redrive", discardAll)
		a.flush()
		a.stop()
		d = b.delivery("93")
		assert.Equal(t, []any{consoleapi.Handled, ""}, []any{d.State, d.Error})
		assert.NotZero(t, d.RedrivenAt)
	})
}

func TestOneHungOrRetryingOrderLeavesLaterOnesHandled(t *testing.T) {
	onDurableStores(t, func(t *testing.T, open func() bus.Store) {
		running := mailReplica(t, open(), func(_ context.Context, e bus.Event[order]) error {
			switch e.Payload.ID {
			case "hangs":
				<-t.Context().Done()
			case "busy":
				return bus.RetryAfter(time.Hour, errors.New("451"))
			}
			return nil
		})
		for _, id := range []string{"hangs", "busy", "93"} { // these are in three partitions
			require.NoError(t, running.placed.Publish(t.Context(), order{ID: id}))
		}

		r := emptyRig(t, open(), console.Options{})
		want := []string{"order-placed mugshop/93 mail:handled", "order-placed mugshop/busy mail:retrying", "order-placed mugshop/hangs mail:waiting"}
		require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Equal(t, want, summary(r.search(""))) }, time.Minute, 10*time.Millisecond)
		d := r.delivery("busy")
		assert.Contains(t, d.Error, "451")
		assert.WithinDuration(t, time.Now().Add(time.Hour), d.At, 5*time.Minute)
	})
}

func TestOldOrderIsFoundByKeyNumberIDAndFlow(t *testing.T) {
	onDurableStoresWithDB(t, func(t *testing.T, db *sql.DB, open func() bus.Store) {
		r := newRigOn(t, open(), console.Options{})
		r.place(order{ID: "93"}, order{ID: "ada@example.com"})
		noise := publisher(r, bus.NewTopic[int]("noise"))
		require.NoError(t, bus.Transact(t.Context(), db, func(ctx context.Context, _ *sql.Tx) error {
			for i := range 5_001 {
				require.NoError(t, noise.Publish(ctx, i))
			}
			return nil
		}))
		r.flush() // on JetStream, one search after another would slow the relay, as they share a connection
		allReleased := func() bool {
			covered := get[consoleapi.Traces](r, "events?q=teapot").Covered
			return strings.Contains(covered, "latest 5000") && !strings.Contains(covered, "delayed")
		}
		require.Eventually(t, allReleased, time.Minute, 100*time.Millisecond)
		r.stop()

		r = emptyRig(t, open(), console.Options{})
		both := []string{"order-shipped mugshop/93 mail:handled", "order-placed mugshop/93 shipping:handled"}
		require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Equal(t, both, summary(r.search("93"))) }, time.Minute, 10*time.Millisecond)
		for _, query := range []string{"#93", "order #93", "MugShop/93", ` "mugshop/93", `, "Order: 93.", "[mugshop/93]", "`93`?"} {
			assert.Equal(t, both, summary(r.search(url.QueryEscape(query))), query)
		}
		assert.Len(t, r.search("<ada@example.com>"), 2)
		shipped := r.search("93")[0]
		assert.Equal(t, both[:1], summary(r.search(shipped.ID)))

		flow := get[consoleapi.Traces](r, "flow?id="+shipped.Flow+"&event="+shipped.ID)
		assert.Equal(t, both, summary(flow.Events))
		assert.JSONEq(t, `{"id":"93","note":""}`, flow.Events[0].Payload)
		assert.Empty(t, flow.Covered)

		missed := get[consoleapi.Traces](r, "events?q=mugsh")
		assert.Empty(t, missed.Events)
		assert.Contains(t, missed.Covered, "the latest 5000 events and the dead letters")
	})
}

func TestFlowHasTheDelayedEventsAndTimersOfAnEarlierRun(t *testing.T) {
	onDurableStores(t, func(t *testing.T, open func() bus.Store) {
		r := emptyRig(t, open(), console.Options{})
		r.placed = publisher(r, placedTopic)
		shipped := publisher(r, shippedTopic)
		subscribe(r, r.client("mail", bus.ClientOptions{}), shippedTopic, accepting)
		subscribe(r, r.client("shipping", bus.ClientOptions{}), placedTopic, func(ctx context.Context, _ bus.Event[order]) error {
			return errors.Join(shipped.Publish(ctx, order{ID: "delayed"}, bus.After(time.Hour)),
				shipped.Publish(ctx, order{ID: "timer"}, bus.After(time.Hour), bus.Timer("t")))
		})
		require.NoError(t, r.bus.Start(t.Context()))
		r.place(order{ID: "93"})
		r.stop()

		r = newRigOn(t, open(), console.Options{})
		flow := r.flowOf(r.search("93")[0].Event)
		assert.Equal(t, []string{"order-placed mugshop/93 shipping:handled", "order-shipped mugshop/delayed mail:delayed", "order-shipped mugshop/timer mail:delayed"}, summary(flow))
		assert.WithinDuration(t, time.Now().Add(time.Hour), flow[2].Due, 5*time.Minute)
	})
}

func TestCancelledOrReplacedTimerIsNoLongerDelayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, console.Options{HidePayloads: true})
		for _, timer := range [][2]string{{"1", "a"}, {"2", "a"}, {"3", "b"}} {
			require.NoError(t, r.placed.Publish(t.Context(), order{ID: timer[0]}, bus.After(time.Hour), bus.Timer(timer[1])))
			time.Sleep(time.Second)
		}
		require.NoError(t, r.placed.Cancel(t.Context(), "b"))
		assert.Equal(t, []string{"order-placed mugshop/3 shipping:cancelled", "order-placed mugshop/2 shipping:delayed", "order-placed mugshop/1 shipping:cancelled"},
			summary(r.search("")))
		require.NoError(t, r.placed.Cancel(t.Context(), "a")) // or Stop reports it as lost
	})
}

func TestSearchInMemorySaysWhenTheHistoryHasLostItsStart(t *testing.T) {
	r := newRig(t, console.Options{})
	r.place(order{ID: "93"})
	assert.Empty(t, get[consoleapi.Traces](r, "events?q=teapot").Covered)
	assert.Len(t, r.search("%2393"), 2)
	r.flood()
	missed := get[consoleapi.Traces](r, "events?q=93")
	assert.Empty(t, missed.Events)
	assert.Contains(t, missed.Covered, "the latest 50000 publications and attempts")
}

func TestEventDoesNotGetTheOutcomeOfAnotherWithItsID(t *testing.T) {
	onDurableStores(t, func(t *testing.T, open func() bus.Store) {
		r := mailReplica(t, open(), func(_ context.Context, e bus.Event[order]) error {
			if e.Payload.ID == "busy" {
				return bus.RetryAfter(time.Hour, errors.New("451"))
			}
			return nil
		})
		var ids []bus.ID
		for _, key := range []string{"93", "94"} {
			id := bus.NewID()
			require.NoError(t, r.placed.Publish(t.Context(), order{ID: key}, bus.WithID(id)))
			r.flush()
			ids = append(ids, id)
		}
		require.NoError(t, r.placed.Publish(t.Context(), order{ID: "later"}, bus.WithID(ids[0]), bus.After(time.Hour)))
		require.NoError(t, r.placed.Publish(t.Context(), order{ID: "busy"}, bus.WithID(ids[1])))
		require.Eventually(t, func() bool { return *r.status("mail").Waiting == 1 }, time.Minute, 10*time.Millisecond)

		for _, r := range []*rig{r, newRigOn(t, open(), console.Options{})} {
			for _, query := range []string{"", "93", "94", "later", "busy"} {
				lines := strings.Join(summary(r.search(query)), "\n")
				assert.Contains(t, lines, "mugshop/"+query)
				assert.NotRegexp(t, "(later|busy) mail:handled", lines, query)
			}
		}
	})
}

func TestFlowShowsADeadLetterWhoseIDWasHandledLater(t *testing.T) {
	onDurableStores(t, func(t *testing.T, open func() bus.Store) {
		r := mailReplica(t, open(), func(_ context.Context, e bus.Event[order]) error {
			if e.Payload.Note == "bad" {
				return bus.Permanent(errors.New("550"))
			}
			return nil
		})
		id := bus.NewID()
		for _, note := range []string{"bad", "good"} {
			require.NoError(t, r.placed.Publish(t.Context(), order{ID: "93", Note: note}, bus.WithID(id)))
		}
		r.flush()
		assert.Equal(t, consoleapi.Dead, r.delivery(id.String()).State)
	})
}
