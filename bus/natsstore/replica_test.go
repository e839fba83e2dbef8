package natsstore_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestProcessesShareKeysInOrderAsTheyComeAndGo(t *testing.T) {
	t.Parallel()
	const keys, rounds = 40, 12
	url := natstest.New(t).URL()
	var r recorder
	var running sync.Map
	replica := func() *process {
		p := newProcess(t, url, natsstore.Options{})
		p.handle(bus.ClientOptions{Workers: 3}, func(ctx context.Context, e event) error {
			_, overlap := running.LoadOrStore(e.Key, true)
			assert.False(t, overlap, "two attempts for key %s", e.Key)
			defer running.Delete(e.Key)
			time.Sleep(time.Millisecond) // so that partitions move while handlers run
			return r.record(ctx, e)
		}, "a", "b")
		p.start()
		return p
	}
	sender, replicas := newProcess(t, url, natsstore.Options{}), []*process{replica()}
	for round := range rounds - 1 {
		sender.publishRound([]string{"a", "b"}[round%2], keys, round)
		if round%3 == 2 {
			replicas[0].stop()
			replicas = replicas[1:]
		} else {
			replicas = append(replicas, replica())
		}
	}
	sender.publishRound("a", keys, rounds-1)
	sender.flush()
	replicas[0].flush()
	r.requireRounds(t, keys, rounds)

	for _, p := range replicas {
		p.until("it has had a share", func() bool {
			sender.publishRound("a", keys, 0)
			return p.stats().Handled > 0
		})
	}
}

func TestAProcessThatIsCutOffIsReplacedAndCannotCommit(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	frozen := newProcess(t, url, natsstore.Options{})
	count, g, late := frozen.counter(), frozen.gate(), make(chan error, 1)
	follow := frozen.publisher("follow-on")
	frozen.handle(attempts(1), func(ctx context.Context, e event) error {
		g.wait()
		late <- bus.Transact(ctx, frozen.db, increment)
		return follow.Publish(ctx, e.Payload)
	}, "a")
	frozen.start()
	frozen.publish("a", "1", "2")
	frozen.until("the handler runs", g.reached)

	heir := newProcess(t, url, natsstore.Options{})
	r := heir.listen("a", "follow-on")
	frozen.disconnect()
	heir.flush()
	require.Equal(t, []string{"1", "2"}, r.texts())
	require.Equal(t, 1, r.events()[0].Attempt)

	frozen.cable.cut.Store(false)
	frozen.until("it is back", frozen.conn.IsConnected)
	g.open()
	require.ErrorContains(t, <-late, "claim")
	frozen.flush()
	heir.flush()
	require.Zero(t, count())
	require.Equal(t, []string{"1", "2"}, r.texts(), "what the late attempt held is not released")
	require.Empty(t, heir.dead())
}

func TestAnAtMostOnceEventIsNotRepeatedAfterACrash(t *testing.T) {
	t.Parallel()
	url, options := natstest.New(t).URL(), bus.ClientOptions{AtMostOnce: true}
	crashed := newProcess(t, url, natsstore.Options{})
	entered := make(chan struct{})
	crashed.handle(options, func(context.Context, event) error {
		crashed.conn.Close()
		close(entered)
		return nil
	}, "a")
	crashed.publish("a", "first", "second")
	crashed.start()
	<-entered

	var r recorder
	heir := newProcess(t, url, natsstore.Options{})
	heir.handle(options, r.record, "a")
	heir.start()
	heir.flush()
	require.Equal(t, []string{"second"}, r.texts())
}

func TestFollowOnEventsOfARepeatedAttemptAreSentOnce(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	listener := newProcess(t, url, natsstore.Options{})
	r := listener.listen("b")
	var calls atomic.Int32
	relay := func(p *process, then func()) {
		next := p.publisher("b")
		p.handleAs("relay", bus.ClientOptions{}, func(ctx context.Context, e event) error {
			calls.Add(1)
			then()
			return next.Publish(ctx, e.Payload)
		}, "a")
		p.start()
	}
	// The follow-on arrives, but the process hears nothing more, and so stores no progress.
	crashed := newProcess(t, url, natsstore.Options{})
	relay(crashed, func() { crashed.cable.deaf.Store(true) })
	listener.publish("a", "x")
	listener.until("the follow-on has come", func() bool { return len(r.texts()) == 1 })
	crashed.conn.Close()

	heir := newProcess(t, url, natsstore.Options{})
	relay(heir, func() {})
	heir.flush()
	listener.flush()
	require.EqualValues(t, 2, calls.Load())
	require.Equal(t, []string{"x"}, r.texts())
}

func TestAnOldVersionPassesOnATopicThatOnlyTheNewOneHas(t *testing.T) {
	t.Parallel()
	const keys, rounds = 30, 4
	url := natstest.New(t).URL()
	var r recorder
	old, next := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{})
	old.handle(bus.ClientOptions{}, r.record, "a", "retired")
	old.start()
	next.handle(bus.ClientOptions{}, r.record, "a", "added")
	old.publishRound("a", keys, 0)
	old.publishRound("added", keys, 1)
	next.start()
	old.publishRound("retired", keys, 2)
	old.publishRound("a", keys, 3)
	old.flush()
	r.requireRounds(t, keys, rounds)
	require.Empty(t, old.stats().Orphaned)
}

func TestAnOldVersionPassesOnEventsToOneThatTakesAllTopics(t *testing.T) {
	t.Parallel()
	const keys, rounds = 30, 3
	url := natstest.New(t).URL()
	var r recorder
	old, next := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{})
	old.handle(bus.ClientOptions{}, r.record, "a")
	old.start()
	next.publisher("a") // which gives the payloads their type
	next.publisher("b")
	_, err := bus.SubscribeAll(next.ctx, next.client("c", bus.ClientOptions{}), func(ctx context.Context, e bus.Event[any]) error {
		return r.record(ctx, event{Key: e.Key, Payload: e.Payload.(note)})
	})
	require.NoError(t, err)
	old.publishRound("a", keys, 0)
	old.publishRound("b", keys, 1)
	next.start()
	old.publishRound("a", keys, 2)
	old.flush()
	r.requireRounds(t, keys, rounds)
}

func TestABacklogThatNobodyDeclaresIsReportedKeptAndForgotten(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	first := newProcess(t, url, natsstore.Options{})
	first.handle(attempts(1), func(context.Context, event) error { return errBroken }, "a", "back", "gone")
	first.start()
	first.publish("gone", "dead")
	first.flush()
	first.stop()

	second := newProcess(t, url, natsstore.Options{})
	second.publish("back", "kept")
	second.publish("gone", "lost")
	second.publish("a", "behind them")
	r := second.listen("a")
	second.flush()
	require.Equal(t, []string{"behind them"}, r.texts())
	require.Equal(t, []string{"back", "gone"}, second.stats().Orphaned)
	require.Equal(t, 2, second.stats().Backlog)
	second.stop()

	third := newProcess(t, url, natsstore.Options{})
	r = third.listen("a", "back")
	lost, err := third.Forget(third.ctx, "c")
	require.NoError(t, err)
	require.Equal(t, 2, lost, "one queued and one dead")
	third.flush()
	require.Equal(t, []string{"kept"}, r.texts())
	require.Equal(t, bus.Stats{Client: "c", MaxBacklog: 1 << 20, Handled: 1, Dropped: 2}, third.stats())
}

func TestAnyProcessCanPauseRedriveAndReplay(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	worker, operator := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{})
	var mended atomic.Bool
	var r recorder
	worker.handle(attempts(1), func(ctx context.Context, e event) error {
		if !mended.Load() {
			return errBroken
		}
		return r.record(ctx, e)
	}, "a")
	worker.start()
	operator.publish("a", "x")
	worker.flush()
	require.Equal(t, errBroken.Error(), operator.dead()[0].Error)

	mended.Store(true)
	require.NoError(t, operator.Pause(operator.ctx, "c"))
	n, err := operator.RedriveAll(operator.ctx, "c")
	require.NoError(t, err)
	require.Equal(t, 1, n)
	brief, cancel := context.WithTimeout(worker.ctx, 200*time.Millisecond)
	defer cancel()
	require.ErrorContains(t, worker.Flush(brief), "paused")
	require.NoError(t, operator.Resume(operator.ctx, "c"))
	worker.flush()
	require.NoError(t, operator.Replay(operator.ctx, "c", time.Time{}))
	worker.flush()
	require.Equal(t, []string{"x", "x"}, r.texts())
}

func TestReplayLeavesDeadLettersToBeDiscarded(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	p.handle(attempts(1), func(context.Context, event) error { return errBroken }, "a")
	p.start()
	p.publish("a", "x")
	p.flush()
	require.NoError(t, p.Replay(p.ctx, "c", time.Time{}))
	p.flush()
	letters := p.dead()
	require.Len(t, letters, 2)
	n, err := p.Discard(p.ctx, "c", letters[0].ID)
	require.NoError(t, err)
	require.Equal(t, 2, n)
}

func TestAnIdempotencyKeyHoldsAcrossDatabases(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	listener := newProcess(t, url, natsstore.Options{})
	r := listener.listen("a")
	for _, text := range []string{"first", "repeat"} {
		p := newProcess(t, url, natsstore.Options{})
		require.NoError(t, p.publisher("a").Publish(p.ctx, note{"k", text}, bus.IdempotencyKey("order 93")))
		p.flush()
	}
	listener.flush()
	require.Equal(t, []string{"first"}, r.texts())
}

func TestRelaysThatShareADatabaseKeepCommitOrder(t *testing.T) {
	t.Parallel()
	const processes, each = 3, 40
	url, db := natstest.New(t).URL(), testenv.Postgres(t)
	listener := processOn(t, url, db, natsstore.Options{})
	listener.counter()
	r := listener.listen("a")
	var group sync.WaitGroup
	for range processes {
		p := processOn(t, url, db, natsstore.Options{})
		publisher := p.publisher("a")
		group.Go(func() {
			for range each {
				assert.NoError(t, bus.Transact(p.ctx, db, func(ctx context.Context, tx *sql.Tx) error {
					var n string
					err := tx.QueryRowContext(ctx, "UPDATE counter SET n = n + 1 RETURNING n - 1").Scan(&n)
					return errors.Join(err, publisher.Publish(ctx, note{"k", n}))
				}))
			}
			assert.NoError(t, p.Flush(p.ctx))
		})
	}
	group.Wait()
	listener.flush()
	require.Equal(t, numbers(processes*each), r.texts())
}

func TestAPublisherLearnsOfABacklogThatOthersMade(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	watcher, other := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{})
	other.handle(bus.ClientOptions{MaxBacklog: 5}, new(recorder).record, "a")
	other.publish("a", numbers(5)...)
	publisher := watcher.publisher("a")
	var err error
	watcher.until("it refuses", func() bool {
		// These roll back, so the backlog is the other's alone.
		err = bus.Transact(watcher.ctx, watcher.db, func(ctx context.Context, _ *sql.Tx) error {
			return errors.Join(publisher.Publish(ctx, note{}), errBroken)
		})
		return errors.Is(err, bus.ErrFull)
	})
	require.ErrorContains(t, err, `client "c"`)
}
