package natsstore_test

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// outcomes returns how many events the processes have handled or dropped together.
func outcomes(processes ...*process) (n int) {
	for _, p := range processes {
		stats := p.stats()
		n += int(stats.Handled + stats.Dropped)
	}
	return n
}

func (p *process) subscribe(handler func(context.Context, event) error) *bus.Subscription {
	p.Helper()
	subscription, err := bus.Subscribe(p.ctx, p.client("c", bus.ClientOptions{}), topic("a"), handler)
	require.NoError(p, err)
	return subscription
}

func TestAtMostOnceCountsEachEventOnceWhenAProcessIsCutOffAtItsWrite(t *testing.T) {
	t.Parallel()
	for name, arrives := range map[string]bool{"TheWriteArrives": true, "TheWriteIsLost": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, options := natstest.New(t).URL(), bus.ClientOptions{AtMostOnce: true, MaxBacklog: 2}
			first, heir := newProcess(t, url, natsstore.Options{Partitions: 1}), newProcess(t, url, natsstore.Options{})
			var r recorder
			first.handle(options, r.record, "a")
			first.publish("a", numbers(5)...)
			first.cable.before(`"done":`, func() {
				first.cable.mute.Store(!arrives)
				first.cable.deaf.Store(true)
			})
			first.start()
			first.until("it has written", first.cable.deaf.Load)
			heir.handle(options, r.record, "a")
			heir.start()
			heir.flush()
			first.mend()
			first.flush()
			require.Equal(t, 5, outcomes(first, heir))
			require.Equal(t, arrives, first.stats().Dropped > 0)
		})
	}
}

func TestAnAtMostOnceAttemptThatLosesItsPartitionIsCounted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		result           error
		publishes        bool
		handled, dropped uint64
	}{"Success": {handled: 1}, "Failure": {result: errBroken, dropped: 1}, "RefusedEvents": {publishes: true, dropped: 1}} {
		t.Run(name, func(t *testing.T) {
			p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
			g, next := p.gate(), p.publisher("b")
			p.handle(bus.ClientOptions{AtMostOnce: true}, func(ctx context.Context, e event) error {
				g.wait()
				if c.publishes {
					return next.Publish(ctx, e.Payload)
				}
				return c.result
			}, "a")
			p.start()
			p.publish("a", "x")
			p.until("the handler runs", g.reached)
			require.NoError(t, p.Replay(p.ctx, "c", time.Now().Add(time.Hour))) // ends all claims, and repeats nothing
			g.open()
			p.flush()
			require.Equal(t, []uint64{c.handled, c.dropped}, []uint64{p.stats().Handled, p.stats().Dropped})
		})
	}
}

func TestAnAtMostOnceAttemptThatStopGivesUpOnIsCounted(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	store, err := natsstore.Open(p.ctx, p.conn, p.db, natsstore.Options{})
	require.NoError(t, err)
	b, err := bus.New(bus.Options{Store: store, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	stopped, g := &process{T: t, Bus: b, ctx: p.ctx}, p.gate()
	stopped.handle(bus.ClientOptions{AtMostOnce: true}, func(context.Context, event) error {
		g.wait()
		return errBroken
	}, "a")
	stopped.start()
	p.publish("a", "x")
	p.until("the handler runs", g.reached)
	ended, cancel := context.WithCancel(p.ctx)
	cancel()
	require.Error(t, b.Stop(ended))
	require.EqualValues(t, 1, stopped.stats().Dropped)
}

func TestUnsubscribeCountsNothingThatABusyProcessHandles(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	p, other := newProcess(t, url, natsstore.Options{Partitions: 4}), newProcess(t, url, natsstore.Options{})
	var r recorder
	handler := func(ctx context.Context, e event) error {
		time.Sleep(time.Millisecond) // so that handlers run during Unsubscribe
		return r.record(ctx, e)
	}
	subscription := p.subscribe(handler)
	other.subscribe(handler)
	p.start()
	other.start()
	published := 0
	publish := func(n int) {
		for range n {
			require.NoError(t, p.publisher("a").Publish(p.ctx, note{Key: strconv.Itoa(published)}))
			published++
		}
	}
	p.until("both have partitions", func() bool {
		publish(10)
		return other.stats().Handled > 0 && p.stats().Handled > 0
	})
	require.NoError(t, p.Pause(p.ctx, "c"))
	publish(400)
	require.NoError(t, p.Resume(p.ctx, "c"))
	require.NoError(t, subscription.Unsubscribe(p.ctx))
	p.flush()
	other.flush()
	require.Equal(t, published, outcomes(p, other))
}

func TestAnAttemptThatFailsAfterUnsubscribeIsCounted(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	g := p.gate()
	subscription := p.subscribe(func(context.Context, event) error {
		g.wait()
		return errBroken
	})
	p.start()
	p.publish("a", "running", "queued")
	p.until("the handler runs", g.reached)
	require.NoError(t, subscription.Unsubscribe(p.ctx))
	require.EqualValues(t, 1, p.stats().Dropped)
	g.open()
	p.flush()
	require.EqualValues(t, 2, p.stats().Dropped)
}

func TestAnUnsubscribeThatGetsNoAnswerCountsWhatItDropped(t *testing.T) {
	t.Parallel()
	for name, arrives := range map[string]bool{"TheWriteArrives": true, "TheWriteIsLost": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := natstest.New(t).URL()
			p, other := newProcess(t, url, natsstore.Options{Partitions: 1}), newProcess(t, url, natsstore.Options{})
			subscription := p.subscribe(new(recorder).record)
			p.publish("a", numbers(3)...)
			p.cable.before(`"version":3`, func() {
				p.cable.mute.Store(!arrives)
				p.cable.deaf.Store(true)
			})
			require.Error(t, subscription.Unsubscribe(p.ctx))
			// The server refuses even a write that arrives, if a heartbeat has just changed the record.
			clients, err := other.Stats(other.ctx)
			require.NoError(t, err)
			stored := !slices.ContainsFunc(clients, func(s bus.Stats) bool { return s.Backlog > 0 })
			require.True(t, arrives || !stored, "a lost write has ended the subscription")
			other.publish("a", "dropped only if the subscription is still there")
			p.mend()
			require.NoError(t, subscription.Unsubscribe(p.ctx))
			p.until("the drops are counted", func() bool { return p.stats().Dropped > 0 })
			p.stop()
			require.EqualValues(t, map[bool]int{true: 3, false: 4}[stored], p.stats().Dropped)
		})
	}
}

func TestADiscardWhoseAnswerIsLostIsCounted(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	p.handle(attempts(1), func(context.Context, event) error { return errBroken }, "a")
	p.start()
	p.publish("a", "x")
	p.flush()
	p.cable.before("STREAM.MSG.DELETE", func() {
		p.cable.deaf.Store(true)
		p.cable.before("STREAM.MSG.GET.plugbus_dead", func() { p.cable.deaf.Store(false) })
	})
	n, err := p.DiscardAll(p.ctx, "c")
	require.NoError(t, err)
	require.Equal(t, []int{1, 1}, []int{n, int(p.stats().Dropped)})
}
