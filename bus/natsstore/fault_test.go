package natsstore_test

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestASlowHandlerCausesNoRedeliveryOrReordering(t *testing.T) {
	t.Parallel()
	const events = 700 // more than is read ahead
	url := natstest.New(t).URL()
	slow, other := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{})
	var r recorder
	g := slow.gate()
	handler := func(ctx context.Context, e event) error {
		g.wait()
		return r.record(ctx, e)
	}
	slow.handle(bus.ClientOptions{Workers: 2}, handler, "a")
	slow.start()
	slow.publish("a", numbers(events)...)
	slow.until("the handler runs", g.reached)
	other.handle(bus.ClientOptions{}, handler, "a")
	other.start()
	time.Sleep(11 * time.Second) // time in which a wrong store would let the claim run out
	require.EqualValues(t, 1, g.entered.Load())
	g.open()
	slow.flush()
	require.Equal(t, numbers(events), r.texts())
}

func TestADeletedConsumerIsReportedAndMadeAgain(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	r := p.listen("a")
	p.publish("a", "before")
	p.flush()
	stream := p.stream()
	require.NoError(t, stream.DeleteConsumer(p.ctx, <-stream.ConsumerNames(p.ctx).Name()))
	p.publish("a", "during", "after")
	p.flush()
	require.Equal(t, []string{"before", "during", "after"}, r.texts())
	require.Positive(t, p.log.Count("a consumer was lost"))
}

func TestEventsAreAcceptedWhileNATSIsDownAndFlowInOrder(t *testing.T) {
	t.Parallel()
	const keys = 10
	server := natstest.New(t)
	p := newProcess(t, server.URL(), natsstore.Options{})
	r := p.listen("a", "b")
	p.publishRound("a", keys, 0)
	server.Stop()
	p.publishRound("b", keys, 1)
	p.publishRound("a", keys, 2)
	require.NoError(t, server.Start())
	p.until("it is connected", p.conn.IsConnected)
	p.publishRound("b", keys, 3)
	p.flush()
	r.requireRounds(t, keys, 4)
}

func TestAnEarlierRunsOutboxGoesFirst(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	listener, first := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{})
	r := listener.listen("a")
	first.disconnect()
	first.publish("a", "1", "2")
	first.stop()
	second := processOn(t, url, first.db, natsstore.Options{})
	second.publish("a", "3")
	second.flush()
	listener.flush()
	require.Equal(t, []string{"1", "2", "3"}, r.texts())
}

func TestAPublishWhoseAcknowledgementIsLostSucceedsOnce(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	listener, p := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{})
	r := listener.listen("a")
	p.cable.deaf.Store(true)
	p.publish("a", "1", "2")
	p.mend()
	p.flush()
	listener.flush()
	require.Equal(t, []string{"1", "2"}, r.texts())
}

func TestTheOutboxIsBoundedWhileNATSIsDown(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	p.handle(bus.ClientOptions{MaxBacklog: 3}, new(recorder).record, "a")
	p.disconnect()
	p.publish("a", "1", "2", "3")
	require.ErrorIs(t, p.publisher("a").Publish(p.ctx, note{}), bus.ErrFull)
}

func TestAnOutageCostsNoAttempt(t *testing.T) {
	t.Parallel()
	failOnce := func(p *process, outage, repair func()) {
		var r recorder
		g := p.gate()
		p.handle(attempts(1), func(ctx context.Context, e event) error {
			if g.wait(); g.entered.Load() == 1 {
				return errBroken
			}
			return errors.Join(bus.Once(ctx, p.db, func(context.Context, *sql.Tx) error { return nil }), r.record(ctx, e))
		}, "a")
		p.start()
		p.publish("a", "x")
		p.until("the handler runs", g.reached)
		outage()
		g.open()
		p.until("the attempt has ended", func() bool { return p.log.Count("attempt not recorded") > 0 })
		repair()
		p.flush()
		require.Empty(p, p.dead())
		require.Equal(p, 1, r.events()[len(r.events())-1].Attempt)
	}
	t.Run("OfNATS", func(t *testing.T) {
		t.Parallel()
		p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
		failOnce(p, p.disconnect, func() { p.cable.cut.Store(false) })
	})
	t.Run("ThatOnlyTheHandlerSaw", func(t *testing.T) {
		t.Parallel()
		p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
		_, err := p.db.Exec(`CREATE TABLE files (content BLOB); PRAGMA max_page_count = 1000`) // leaves room for the store's own rows
		require.NoError(t, err)
		var r recorder
		p.handle(attempts(1), func(ctx context.Context, e event) error {
			if _ = r.record(ctx, e); len(r.events()) == 1 {
				_, err := p.db.ExecContext(ctx, `INSERT INTO files VALUES (zeroblob(10000000))`)
				return err
			}
			return nil
		}, "a")
		p.start()
		p.publish("a", "x")
		p.flush()
		require.Equal(t, []string{"x", "x"}, r.texts())
	})
	t.Run("OfTheDatabase", func(t *testing.T) {
		t.Parallel()
		cluster := testenv.PostgresCluster(t)
		p := processOn(t, natstest.New(t).URL(), testenv.OpenPostgres(t, cluster.URL()), natsstore.Options{})
		failOnce(p, func() { require.NoError(t, cluster.Crash()) }, func() { require.NoError(t, cluster.Start()) })
	})
}

// After a quick restart of the database, the pool still has connections from before it.
func TestADeadConnectionCostsNoAttemptJustAfterAnOutage(t *testing.T) {
	t.Parallel()
	cluster := testenv.PostgresCluster(t)
	dead, err := pgconn.Connect(t.Context(), cluster.URL())
	require.NoError(t, err)
	require.NoError(t, dead.Close(t.Context()))
	p := processOn(t, natstest.New(t).URL(), testenv.OpenPostgres(t, cluster.URL()), natsstore.Options{Partitions: 1})
	p.db.SetMaxOpenConns(1) // so that the store's own ping finds no dead connection
	down, back := p.gate(), p.gate()
	p.handle(attempts(1), func(ctx context.Context, _ event) error {
		switch {
		case !down.reached():
			down.wait()
			return errBroken
		case !back.reached():
			back.wait()
			return dead.Ping(ctx)
		}
		return nil
	}, "a")
	p.start()
	p.publish("a", "x")
	p.until("the handler runs", down.reached)
	require.NoError(t, cluster.Crash())
	down.open()
	p.until("it runs again", back.reached)
	require.NoError(t, cluster.Start())
	back.open()
	p.flush()
	require.Empty(t, p.dead())
}

func TestAFullStreamRefusesAndDiscardsNothing(t *testing.T) {
	t.Parallel()
	t.Run("OnOneServer", func(t *testing.T) { fillTheStream(t, natstest.New(t).URL()) })
	t.Run("InACluster", func(t *testing.T) { fillTheStream(t, natstest.NewCluster(t, 3).URL()) })
	t.Run("InTheOldestCluster", func(t *testing.T) { fillTheStream(t, natstest.Oldest(t, 3)) })
}

func fillTheStream(t *testing.T, url string) {
	p := newProcess(t, url, natsstore.Options{MaxBytes: 1 << 20, Partitions: 2})
	r, publisher := p.listen("a"), p.publisher("a")
	require.NoError(t, p.Pause(p.ctx, "c"))
	var accepted []string
	send := func(ctx context.Context, _ *sql.Tx) error {
		text := strconv.Itoa(len(accepted)) + strings.Repeat("x", 100<<10)
		err := publisher.Publish(ctx, note{"k", text})
		if err == nil {
			accepted = append(accepted, text)
		} else {
			require.ErrorIs(t, err, bus.ErrFull)
		}
		return err
	}
	p.until("it refuses", func() bool { return send(p.ctx, nil) != nil })
	require.Len(t, accepted, 10)
	p.until("transactions are refused too", func() bool { return bus.Transact(p.ctx, p.db, send) != nil })

	require.NoError(t, p.Resume(p.ctx, "c"))
	p.flush()
	p.until("handled events have made room", func() bool { return send(p.ctx, nil) == nil })
	p.flush()
	require.True(t, strings.Join(accepted, "") == strings.Join(r.texts(), ""))
}

// A cluster of 2.11 answers the repeat of a refused message as it does that of one under way.
func TestRelaysThatShareAFullOutboxRepeatNothingOnTheOldestCluster(t *testing.T) {
	t.Parallel()
	const keys, rounds = 3, 8
	url, options := natstest.Oldest(t, 3), natsstore.Options{MaxBytes: 1 << 20, Partitions: 2}
	p := processOn(t, url, testenv.SQLite(t), options)
	replica := processOn(t, url, p.db, options)
	replica.start()
	r := p.listen("a")
	require.NoError(t, bus.Transact(p.ctx, p.db, func(ctx context.Context, _ *sql.Tx) (err error) {
		padded := bus.WithHeader("padding", strings.Repeat("\n", 16_000))
		for i := range keys * rounds {
			err = errors.Join(err, p.publisher("a").Publish(ctx, note{strconv.Itoa(i % keys), strconv.Itoa(i / keys)}, padded))
		}
		return err
	}))
	replica.publish("unheard", "wakes its relay")
	p.flush()
	r.requireRounds(t, keys, rounds)
	require.Positive(t, p.log.Count("JetStream has no room")+replica.log.Count("JetStream has no room"))
}

func TestRetentionPrunesOnlyWhatAllHaveHandled(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Retention: 10 * time.Millisecond})
	p.handleAs("eager", bus.ClientOptions{}, new(recorder).record, "a")
	r := p.listen("a", "quiet")
	p.publish("a", "handled")
	p.flush()
	require.NoError(t, p.Pause(p.ctx, "c"))
	p.publish("a", "waits")
	p.publish("unheard", "behind it")
	stored := func() uint64 { return p.stream().CachedInfo().State.Msgs }
	p.until("the first is pruned", func() bool { return stored() < 3 })
	time.Sleep(time.Second) // time in which a wrong store would prune the others
	require.EqualValues(t, 2, stored())

	require.NoError(t, p.Resume(p.ctx, "c"))
	p.until("all is pruned", func() bool { return stored() == 0 })
	require.Equal(t, []string{"handled", "waits"}, r.texts())
}

func TestOrderHoldsThroughALeaderChange(t *testing.T) {
	t.Parallel()
	const keys, rounds = 10, 6
	cluster := natstest.NewCluster(t, 3)
	p := newProcess(t, cluster.URL(), natsstore.Options{Partitions: 4})
	require.Equal(t, 3, p.stream().CachedInfo().Config.Replicas)
	r := p.listen("a", "b")
	for round := range rounds {
		if p.publishRound([]string{"a", "b"}[round%2], keys, round); round == 2 {
			cluster.Leader(t, "plugbus").Stop()
		}
	}
	p.flush()
	r.requireRounds(t, keys, rounds)
}
