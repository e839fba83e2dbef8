package natsstore_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestASubscriptionThatWasLostWhileItsProcessWasDownMissesNothing(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Older", "Deleted"} {
		t.Run(name, func(t *testing.T) {
			b := newBroker(t)
			p := b.process()
			p.publish("a", "too early")
			p.handle(bus.ClientOptions{}, new(recorder).record, "old")
			restore := b.backUp()
			p = b.restart(p)
			p.listen("old", "a")
			p.publish("a", "handled")
			p.flush()
			p.stop()
			if name == "Older" {
				restore(clientsStream)
			} else {
				b.delete(allStreams...)
			}

			publisher := b.process()
			publisher.publish("a", "meanwhile")
			publisher.publish("new", "before its subscription")
			p = b.restart(p)
			r := p.listen("new", "old", "a")
			p.flush()
			require.Equal(t, []string{"meanwhile"}, r.texts())
			require.Positive(t, p.log.Count("record of a client"))
		})
	}
}

func TestARecordThatIsLostAfterACrashMissesNothing(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	crashed := b.process()
	crashed.listen("a", "b")
	crashed.until("its last subscription is noted", func() bool {
		var noted bool
		require.NoError(t, crashed.db.QueryRowContext(crashed.ctx, `SELECT count(*) > 0 FROM plugbus_records WHERE record LIKE '%"topic":"b"%'`).Scan(&noted))
		return noted
	})
	crashed.conn.Close()
	b.process().publish("b", "meanwhile")
	b.delete(clientsStream)

	p := processOn(t, b.URL(), crashed.db, natsstore.Options{})
	r := p.listen("a", "b")
	p.flush()
	require.Equal(t, []string{"meanwhile"}, r.texts())
}

func TestADamagedBackupIsRefusedWithItsRemedy(t *testing.T) {
	t.Parallel()
	p := newBroker(t).process()
	p.listen("a")
	p.stop()
	_, err := p.db.ExecContext(p.ctx, `UPDATE plugbus_records SET record = '{}'`)
	require.NoError(t, err)
	_, err = natsstore.Open(p.ctx, p.conn, p.db, natsstore.Options{})
	require.ErrorContains(t, err, `plugbus_records: the row of client "c" is damaged`)
}

func TestALostRecordComesBackWholeWhoeverStartsFirst(t *testing.T) {
	t.Parallel()
	for name, first := range map[string]func(b *broker, p *process) *process{
		"AStartThatEndsEarly": (*broker).restart,
		"ANewDatabase":        func(b *broker, _ *process) *process { return b.process() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBroker(t)
			p := b.process()
			p.listen("a", "b")
			p.stop()
			publisher := b.process()
			publisher.publish("a", "for a")
			publisher.publish("b", "for b")
			b.delete(clientsStream)

			// The new topics raise the record's version above the lost one.
			early := first(b, p)
			early.handle(bus.ClientOptions{}, new(recorder).record, "x", "y", "z", "a")
			early.stop()
			p = b.restart(p)
			r := p.listen("x", "y", "z", "a", "b")
			p.flush()
			require.Equal(t, []string{"for a", "for b"}, r.texts())
		})
	}
}

func TestALostRecordKeepsItsPauseAndTheBacklogFromSQLStore(t *testing.T) {
	t.Parallel()
	b, db := newBroker(t), testenv.SQLite(t)
	old := onSQLStore(t, db)
	old.listen("a")
	require.NoError(t, old.Pause(old.ctx, "c"))
	old.publish("a", "moved")
	old.stop()
	p := processOn(t, b.URL(), db, natsstore.Options{Partitions: 2})
	p.listen("a")
	p.publish("a", "later")
	p.stop()
	b.delete(clientsStream)

	p = b.restart(p)
	r := p.listen("a")
	require.True(t, p.stats().Paused)
	require.NoError(t, p.Resume(p.ctx, "c"))
	p.flush()
	require.Equal(t, []string{"moved", "later"}, r.texts())
}

// counting is a module that counts the events of topic "a" in its database.
type counting struct{ *process }

func (c *counting) count(ctx context.Context, _ event) error { return bus.Once(ctx, c.db, increment) }

func (p *process) runCounting(name string, more ...bus.Declaration) {
	p.Helper()
	client, err := p.Register(bus.NewManifest(name, append(more, bus.Subscribes(topic("a"), (*counting).count))...))
	require.NoError(p, err)
	require.NoError(p, client.Bind(&counting{p}))
	_, err = p.Register(bus.NewManifest("source", bus.Publishes(topic("a"))))
	require.NoError(p, err)
	p.start()
}

func TestARenamedModuleWhoseRecordIsLostRepeatsNoWork(t *testing.T) {
	t.Parallel()
	for name, newDatabaseFirst := range map[string]bool{"ItStartsFirst": false, "ANewDatabaseStartsFirst": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBroker(t)
			p := b.process()
			count := p.counter()
			p.runCounting("old")
			p = b.restart(p)
			p.runCounting("new", bus.FormerlyNamed("old"))
			publisher := b.process()
			publisher.publish("a", numbers(5)...)
			p.flush()
			p.stop()
			publisher.publish("a", "waiting")
			b.delete(clientsStream)
			if newDatabaseFirst {
				other := b.process()
				other.handleAs("new", bus.ClientOptions{}, new(recorder).record, "a")
				other.stop()
			}

			p = b.restart(p)
			p.runCounting("new", bus.FormerlyNamed("old"))
			p.flush()
			require.Equal(t, 6, count())
		})
	}
}

func TestAnAtMostOnceClientWhoseRecordIsLostGetsNothingAgain(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	var r recorder
	run := func(p *process, text string) {
		p.handle(bus.ClientOptions{AtMostOnce: true}, r.record, "a")
		p.start()
		p.publish("a", text)
		p.flush()
		p.stop()
	}
	p := b.process()
	run(p, "before")
	b.delete(clientsStream)
	p = b.restart(p)
	run(p, "after")
	require.Equal(t, []string{"before", "after"}, r.texts())
	require.Positive(t, p.log.Count("record of a client"))
}

func TestADatabaseCanGoOnWithANewBusOfOtherPartitions(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	p.listen("a")
	p.publish("a", "lost")
	p.flush()
	p.stop()
	b.delete(allStreams...)

	p = processOn(t, b.URL(), p.db, natsstore.Options{Partitions: 5})
	r := p.listen("a")
	p.publishRound("a", 10, 0)
	p.flush()
	r.requireRounds(t, 10, 1)
}

func TestWhatAnotherDatabaseHasForgottenIsNoLoss(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	p.listen("a")
	p.stop()
	other := b.process()
	other.start()
	other.publish("a", "dropped")
	dropped, err := other.Forget(other.ctx, "c")
	require.NoError(t, err)
	require.Equal(t, 1, dropped)

	p = b.restart(p)
	r := p.listen("a")
	p.publish("a", "new")
	p.flush()
	require.Equal(t, []string{"new"}, r.texts())
	require.Zero(t, p.log.Count("level=ERROR"))
}
