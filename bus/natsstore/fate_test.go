package natsstore_test

import (
	"context"
	"encoding/json"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

var atMostOnce = bus.ClientOptions{AtMostOnce: true}

func (p *process) tracer() driver.Tracer { return observe.Of(p.Bus).Store.(driver.Tracer) }

// publishKeys sends an event of the topic "a" for each key.
func (p *process) publishKeys(keys ...string) {
	p.Helper()
	for _, key := range keys {
		require.NoError(p, p.publisher("a").Publish(p.ctx, note{Key: key}))
	}
}

// refuseBad fails for good at the keys that begin with "bad".
func refuseBad(_ context.Context, e event) error {
	if strings.HasPrefix(e.Key, "bad") {
		return bus.Permanent(errBroken)
	}
	return nil
}

func (p *process) lookUp(key string) []driver.Retained {
	p.Helper()
	found, err := p.tracer().Lookup(p.ctx, driver.KeyTerm(key), 10)
	require.NoError(p, err)
	require.False(p, found.Unsearched)
	return found.Events
}

// fateOf returns what became of the event at the client "c".
func (p *process) fateOf(e driver.Retained) driver.Fate {
	p.Helper()
	all, err := p.tracer().Fates(p.ctx, []driver.Retained{e})
	require.NoError(p, err)
	for _, f := range all[e.ID] {
		if f.Client == "c" {
			return f
		}
	}
	return driver.Fate{}
}

func (p *process) fate(key string) driver.Fate {
	p.Helper()
	events := p.lookUp(key)
	require.Len(p, events, 1, key)
	return p.fateOf(events[0])
}

type states = map[string]driver.State

// requireStates checks the client "c", for the events with those keys.
func (p *process) requireStates(want states) {
	p.Helper()
	got := states{}
	for key := range want {
		got[key] = p.fate(key).State
	}
	require.Equal(p, want, got)
}

func (p *process) untilState(key string, want driver.State) {
	p.Helper()
	p.until(key+" has its state", func() bool {
		state := p.fate(key).State
		require.True(p, state != driver.Handled || want == driver.Handled, "%s shows as handled", key)
		return state == want
	})
}

func (p *process) actOnAll(action func(context.Context, string) (int, error), want int) {
	p.Helper()
	n, err := action(p.ctx, "c")
	require.NoError(p, err)
	require.Equal(p, want, n)
}

func (p *process) replay() {
	p.Helper()
	require.NoError(p, p.Replay(p.ctx, "c", time.Time{}))
	p.flush()
}

func (p *process) storedRecord() (fields map[string]json.RawMessage) {
	p.Helper()
	stream, err := p.js.Stream(p.ctx, clientsStream)
	require.NoError(p, err)
	m, err := stream.GetLastMsgForSubject(p.ctx, "plugbus.client.c")
	require.NoError(p, err)
	require.NoError(p, json.Unmarshal(m.Data, &fields))
	return fields
}

func TestHealthyDeliveriesWriteNothingMore(t *testing.T) {
	t.Parallel()
	const events = 5
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	p.handle(atMostOnce, refuseBad, "a")
	p.start()
	p.flush()
	began, writes := time.Now(), p.cable.count("PUB plugbus.client.c ")
	for _, key := range numbers(events) {
		p.publishKeys(key)
		p.flush()
		p.requireStates(states{key: driver.Handled})
	}
	heartbeats := 1 + int64(2*time.Since(began).Seconds())
	require.LessOrEqual(t, writes.Load(), events+heartbeats)
	require.EqualValues(t, events, p.stream().CachedInfo().State.Msgs)
}

func TestAnAtMostOnceAttemptIsNotHandledBeforeItsEnd(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	p, other := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{})
	g := p.gate()
	p.handle(atMostOnce, func(context.Context, event) error { g.wait(); return nil }, "a")
	p.start()
	p.publishKeys("x")
	p.until("the attempt runs", g.reached)
	p.requireStates(states{"x": driver.Waiting})
	other.requireStates(states{"x": driver.Waiting})
	g.open()
	other.untilState("x", driver.Handled)
}

func TestAnAtMostOnceAttemptOfAProcessThatWentSilentIsUnknown(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	p, heir := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{})
	g := p.gate()
	p.handle(atMostOnce, func(context.Context, event) error { g.wait(); return errBroken }, "a")
	p.start()
	p.publishKeys("cut")
	p.until("the attempt runs", g.reached)
	p.disconnect()

	heir.handle(atMostOnce, refuseBad, "a")
	heir.start()
	heir.publishKeys("later")
	heir.untilState("cut", driver.Unknown)
	require.Equal(t, driver.LostToInterruption, heir.fate("cut").Error)
	heir.untilState("later", driver.Handled)

	g.open()
	p.mend()
	heir.untilState("cut", driver.Lost)
	require.Equal(t, errBroken.Error(), heir.fate("cut").Error)
}

func TestManyDropsShareTheirNotes(t *testing.T) {
	t.Parallel()
	const events = 300
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	p.handle(bus.ClientOptions{AtMostOnce: true, MaxBacklog: 1}, refuseBad, "a")
	p.publishKeys(numbers(events)...)
	p.start()
	p.flush()
	p.requireStates(states{"0": driver.Lost, "150": driver.Lost, "299": driver.Handled})
	require.Less(t, p.stream().CachedInfo().State.Msgs, uint64(events+events/2))
}

func TestAnAttemptThatOutlastsItsSubscriptionKeepsItsOutcome(t *testing.T) {
	t.Parallel()
	for want, result := range map[driver.State]error{driver.Handled: nil, driver.Lost: errBroken} {
		p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
		g := p.gate()
		subscription, err := bus.Subscribe(p.ctx, p.client("c", bus.ClientOptions{}), topic("a"), func(context.Context, event) error { g.wait(); return result })
		require.NoError(t, err)
		p.start()
		p.publishKeys("running", "queued")
		p.until("the attempt runs", g.reached)
		ended := make(chan error)
		go func() { ended <- subscription.Unsubscribe(p.ctx) }()
		p.untilState("queued", driver.Lost)
		p.untilState("running", driver.Waiting)
		g.open()
		require.NoError(t, <-ended)
		p.untilState("running", want)
	}
}

func TestAReplayEndsWhatCameBeforeIt(t *testing.T) {
	t.Parallel()
	for before, options := range map[driver.State]bus.ClientOptions{driver.Dead: {}, driver.Lost: atMostOnce} {
		p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 2})
		var mended atomic.Bool
		p.handle(options, func(ctx context.Context, e event) error {
			if mended.Load() && e.Key == "bad-once" {
				return nil
			}
			return refuseBad(ctx, e)
		}, "a")
		p.start()
		p.publishKeys("bad-once", "bad-again")
		p.flush()
		p.requireStates(states{"bad-once": before, "bad-again": before})
		mended.Store(true)
		p.replay()
		p.requireStates(states{"bad-once": driver.Handled, "bad-again": before})
		if before == driver.Dead {
			p.actOnAll(p.DiscardAll, 3)
			p.requireStates(states{"bad-once": driver.Handled, "bad-again": driver.Discarded})
		}
	}
}

func TestARedrivenCopyCanRetryBeGivenUpAndBeDiscarded(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	var calls atomic.Int32
	p.handle(bus.ClientOptions{Retry: bus.Retry{Min: time.Hour, Max: time.Hour}}, func(context.Context, event) error {
		if calls.Add(1) == 1 {
			return bus.Permanent(errBroken)
		}
		return errBroken
	}, "a")
	p.start()
	p.publishKeys("x")
	p.untilState("x", driver.Dead)
	p.actOnAll(p.RedriveAll, 1)
	p.untilState("x", driver.Retrying)
	require.NotZero(t, p.fate("x").RedrivenAt)

	_, err := p.GiveUp(p.ctx, "c", bus.ID(p.lookUp("x")[0].ID))
	require.NoError(t, err)
	fate := p.fate("x")
	require.Equal(t, []any{driver.Dead, driver.GivenUp + errBroken.Error()}, []any{fate.State, fate.Error})
	p.actOnAll(p.DiscardAll, 1)
	fate = p.fate("x")
	require.Equal(t, []any{driver.Discarded, time.Time{}}, []any{fate.State, fate.RedrivenAt})
}

func TestARedriveSaysNothingOfAnotherEventWithItsID(t *testing.T) {
	t.Parallel()
	p, id := newProcess(t, natstest.New(t).URL(), natsstore.Options{}), bus.NewID()
	var calls atomic.Int32
	p.handle(attempts(1), func(context.Context, event) error {
		if calls.Add(1) == 2 {
			return nil
		}
		return errBroken
	}, "a")
	p.start()
	require.NoError(t, p.publisher("a").Publish(p.ctx, note{Key: "first"}, bus.WithID(id)))
	p.flush()
	p.actOnAll(p.RedriveAll, 1)
	require.NoError(t, p.publisher("a").Publish(p.ctx, note{Key: "first", Text: "again"}, bus.WithID(id)))
	p.flush()
	events := p.lookUp("first")
	require.Equal(t, []driver.State{driver.Dead, driver.Handled}, []driver.State{p.fateOf(events[0]).State, p.fateOf(events[1]).State})
}

func TestAGapStaysWhenATopicLeavesTheSubscriptionToAll(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	subscribeAll := func(p *process) {
		_, err := bus.SubscribeAll(p.ctx, p.client("c", bus.ClientOptions{}), func(context.Context, bus.Event[any]) error { return nil })
		require.NoError(t, err)
		p.start()
	}
	p := b.process()
	subscribeAll(p)
	p.publishKeys("before")
	p.flush()
	p = b.restart(p)
	p.switchOff()
	p.publishKeys("meanwhile")
	p = b.restart(p)
	p.listen("a")
	p.publishKeys("after")
	p.flush()
	_, err := p.Forget(p.ctx, "c")
	require.NoError(t, err)
	p.requireStates(states{"before": driver.Handled, "meanwhile": driver.NotSubscribed, "after": driver.Handled})
	p.replay()
	p.requireStates(states{"meanwhile": driver.Handled})
}

func TestWhatTheFirstReleaseMayHaveSettledIsUnknown(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	p.handle(bus.ClientOptions{}, refuseBad, "a")
	p.start()
	p.publishKeys("good", "bad")
	p.flush()
	p = b.restart(p)
	p.publishKeys("queued")

	// The first release writes a record without the fields that it does not know.
	fields := p.storedRecord()
	delete(fields, "history")
	data, err := json.Marshal(fields)
	require.NoError(t, err)
	_, err = p.js.Publish(p.ctx, "plugbus.client.c", data)
	require.NoError(t, err)
	p.requireStates(states{"good": driver.Unknown, "bad": driver.Dead, "queued": driver.Waiting})

	p.listen("a")
	p.actOnAll(p.RedriveAll, 1)
	p.flush()
	p.requireStates(states{"good": driver.Unknown, "bad": driver.Handled, "queued": driver.Handled})
	p.replay()
	p.requireStates(states{"good": driver.Handled})
}

func TestALetterThatGoesWithoutANoteIsUnknown(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	p.handle(bus.ClientOptions{}, refuseBad, "a")
	p.start()
	p.publishKeys("bad")
	p.flush()
	e := p.lookUp("bad")[0]
	letters, err := p.js.Stream(p.ctx, deadStream)
	require.NoError(t, err)
	require.NoError(t, letters.Purge(p.ctx))
	require.Equal(t, driver.Unknown, p.fateOf(e).State)
}

func TestAnEventWhoseNoteTheServerHasLostIsUnknown(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	p.handle(atMostOnce, refuseBad, "a")
	p.publishKeys("bad")
	p.stop()
	restore := b.backUp()
	p = processOn(t, b.URL(), p.db, natsstore.Options{})
	p.handle(atMostOnce, refuseBad, "a")
	p.start()
	p.flush()
	p.requireStates(states{"bad": driver.Lost})
	p.stop()
	restore(eventsStream)

	p = processOn(t, b.URL(), p.db, natsstore.Options{})
	p.requireStates(states{"bad": driver.Unknown})
	p.handle(atMostOnce, refuseBad, "a")
	p.start()
	p.publishKeys("new")
	p.flush()
	p.requireStates(states{"bad": driver.Unknown, "new": driver.Handled})
}

func TestAFullStreamStopsNeitherClientsNorOperators(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	p := newProcess(t, url, natsstore.Options{Partitions: 1})
	p.handle(bus.ClientOptions{}, refuseBad, "a")
	p.handleAs("lossy", atMostOnce, refuseBad, "a")
	p.handleAs("paused", bus.ClientOptions{}, refuseBad, "a") // so nothing is pruned
	require.NoError(t, p.Pause(p.ctx, "paused"))
	p.publishKeys("good", "bad")
	size := int64(p.stream().CachedInfo().State.Bytes)
	p.editStream(eventsStream, func(c *jetstream.StreamConfig) { c.MaxBytes = size + 1 })
	p.start()
	p.untilState("bad", driver.Dead)
	p.actOnAll(p.DiscardAll, 1)

	bad := p.lookUp("bad")
	p.until("both clients have passed it", func() bool {
		all, err := p.tracer().Fates(p.ctx, bad)
		require.NoError(t, err)
		fates := all[bad[0].ID]
		require.NotContains(t, []driver.State{fates[0].State, fates[1].State}, driver.Handled)
		return fates[0].State == driver.Unknown && fates[1].State == driver.Unknown
	})
	p.requireStates(states{"good": driver.Handled})
}

func TestAHistoryIsBoundedAndForgetsNothingSilently(t *testing.T) {
	// Not parallel: each of its many round trips would wait for the tests that keep the CPU busy.
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	c := p.client("c", bus.ClientOptions{})
	for _, key := range numbers(70) {
		subscription, err := bus.Subscribe(p.ctx, c, topic("a"), refuseBad)
		require.NoError(t, err)
		p.publishKeys(key)
		require.NoError(t, subscription.Unsubscribe(p.ctx))
	}
	_, err := bus.Subscribe(p.ctx, c, topic("a"), refuseBad)
	require.NoError(t, err)
	p.requireStates(states{"0": driver.Unknown, "10": driver.Lost, "69": driver.Lost})
	require.Equal(t, 64, strings.Count(string(p.storedRecord()["history"]), `"kind"`))
}

func TestNotesAndHistoryGoWithTheirEventsAndLettersStay(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1, Retention: time.Second})
	p.handle(bus.ClientOptions{}, refuseBad, "a")
	p.publishKeys("good", "bad")
	good := p.lookUp("good")[0]
	require.NoError(t, p.Replay(p.ctx, "c", time.Time{}))
	require.Contains(t, string(p.storedRecord()["history"]), "replayed")
	p.start()
	p.until("all is pruned", func() bool {
		return p.stream().CachedInfo().State.Msgs == 0 && !strings.Contains(string(p.storedRecord()["history"]), "changes")
	})
	require.Empty(t, p.lookUp("good"))
	all, err := p.tracer().Fates(p.ctx, []driver.Retained{good})
	require.NoError(t, err)
	require.Empty(t, all)
	p.requireStates(states{"bad": driver.Dead})

	require.NoError(t, p.Pause(p.ctx, "c"))
	p.actOnAll(p.RedriveAll, 1)
	p.requireStates(states{"bad": driver.Waiting})
}

func TestAnEventIsFoundWithoutItsPosition(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	p.handle(bus.ClientOptions{}, refuseBad, "a")
	p.start()
	p.publishKeys("first", "good", "bad")
	p.flush()
	require.Equal(t, driver.Handled, p.fateOf(driver.Retained{Event: p.lookUp("good")[0].Event}).State)
	require.Equal(t, driver.Dead, p.fateOf(driver.Retained{Event: p.lookUp("bad")[0].Event}).State)
}

func TestTheBacklogFromSQLStoreHasFates(t *testing.T) {
	t.Parallel()
	db := testenv.SQLite(t)
	old := onSQLStore(t, db)
	old.handleAs("another", bus.ClientOptions{}, refuseBad, "a")
	old.handle(bus.ClientOptions{}, refuseBad, "a")
	old.start()
	old.publishKeys("bad")
	old.flush()
	old.stop()
	old = onSQLStore(t, db)
	old.publishKeys("queued")
	old.stop()

	p := processOn(t, natstest.New(t).URL(), db, natsstore.Options{})
	p.requireStates(states{"bad": driver.Dead, "queued": driver.Waiting})
	p.listen("a")
	p.flush()
	fate := p.fate("queued")
	require.Equal(t, []any{driver.Handled, time.Time{}}, []any{fate.State, fate.RedrivenAt})
}

func TestAFailedAtMostOnceBatchIsDroppedWhole(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 2})
	_, err := bus.SubscribeBatch(p.ctx, p.client("c", atMostOnce), topic("a"), func(context.Context, []event) error { return errBroken })
	require.NoError(t, err)
	keys := numbers(70) // more than one block
	p.publishKeys(keys...)
	p.start()
	p.flush()
	for _, key := range keys {
		fate := p.fate(key)
		require.Equal(t, []any{driver.Lost, errBroken.Error()}, []any{fate.State, fate.Error}, key)
	}
}

func TestTheBacklogThatRetentionTakesFromAModuleThatIsOffIsDead(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	p := newProcess(t, url, natsstore.Options{Partitions: 1})
	p.handle(bus.ClientOptions{}, refuseBad, "a")
	p.publishKeys("x")
	p.stop()
	p = newProcess(t, url, natsstore.Options{Retention: time.Second})
	p.switchOff()
	p.start()
	p.untilState("x", driver.Dead)
	p.until("its event is pruned", func() bool { return p.lookUp("x")[0].Position == 0 })
	require.Contains(t, p.fate("x").Error, "switched off")
}

func TestThePastOfARecordThatTheServerHasLostIsUnknown(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	p.handle(atMostOnce, refuseBad, "a")
	p.start()
	p.publishKeys("good", "bad")
	p.flush()
	p.stop()
	b.delete(clientsStream)

	p = processOn(t, b.URL(), p.db, natsstore.Options{})
	p.listen("a")
	p.publishKeys("new")
	p.flush()
	p.requireStates(states{"good": driver.Unknown, "bad": driver.Lost, "new": driver.Handled})
}
