package natsstore_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

const eventsStream, clientsStream, deadStream, keysStream = "plugbus", "plugbus_clients", "plugbus_dead", "plugbus_keys"

var allStreams = []string{eventsStream, clientsStream, deadStream, keysStream}

// broker is a server whose streams can go back to an earlier state, as after a power cut or from a backup.
type broker struct {
	*natstest.Server
	t   *testing.T
	dir string
}

func newBroker(t *testing.T) *broker {
	b := &broker{t: t}
	b.Server = natstest.New(t, func(o *server.Options) { b.dir = filepath.Join(o.StoreDir, "jetstream", "$G", "streams") })
	return b
}

func (b *broker) process() *process {
	return newProcess(b.t, b.URL(), natsstore.Options{Partitions: 2})
}

// restart starts the process's program again, on its database.
func (b *broker) restart(p *process) *process {
	p.until("it can give up its partitions", func() bool { return p.conn.IsConnected() || p.conn.IsClosed() })
	p.stop()
	return processOn(b.t, b.URL(), p.db, natsstore.Options{})
}

// backUp returns a function that puts the named streams back as they are now.
func (b *broker) backUp() (restore func(streams ...string)) {
	backup := b.t.TempDir()
	b.Stop()
	require.NoError(b.t, os.CopyFS(backup, os.DirFS(b.dir)))
	require.NoError(b.t, b.Start())
	return func(streams ...string) {
		b.Stop()
		for _, name := range streams {
			require.NoError(b.t, os.RemoveAll(filepath.Join(b.dir, name)))
			require.NoError(b.t, os.CopyFS(filepath.Join(b.dir, name), os.DirFS(filepath.Join(backup, name))))
		}
		require.NoError(b.t, b.Start())
	}
}

func (b *broker) delete(streams ...string) {
	js, err := jetstream.New(natstest.Connect(b.t, b.URL()))
	require.NoError(b.t, err)
	for _, name := range streams {
		require.NoError(b.t, js.DeleteStream(b.t.Context(), name))
	}
}

func (p *process) untilLogged(text string) {
	p.Helper()
	p.until("it logs "+text, func() bool { return p.log.Count(text) > 0 })
}

// After a power cut, the stream may lack messages that the clients' records have seen.
func TestNothingIsSkippedAfterTheServerLosesItsLatestMessages(t *testing.T) {
	t.Parallel()
	for _, restart := range []bool{false, true} {
		b := newBroker(t)
		p := b.process()
		r, want := p.listen("a"), []string{"kept", "lost", "lost too"}
		p.publish("a", "kept")
		p.flush()
		restore := b.backUp()
		p.publish("a", "lost", "lost too")
		p.flush()
		if restart {
			p.stop()
		}
		restore(eventsStream)

		other := b.process()
		other.publish("a", numbers(2)...)
		if restart {
			p, want = other, nil
			r = p.listen("a")
		}
		p.flush()
		require.Equal(t, append(want, numbers(2)...), r.texts())
		p.untilLogged("the server has lost its latest messages")
	}
}

// The mended record hides the loss from later checks, so the log must not depend on the server's answer.
func TestALossIsLoggedEvenIfTheWriteThatMendsItGetsNoAnswer(t *testing.T) {
	t.Parallel()
	for stream, loss := range map[string]struct{ mendedRecord, logged string }{
		eventsStream:  {`"replays":1`, "the server has lost its latest messages"},
		clientsStream: {`"added"`, "the server has lost the latest record of a client"},
	} {
		t.Run(stream, func(t *testing.T) {
			t.Parallel()
			b := newBroker(t)
			p := b.process()
			p.handle(bus.ClientOptions{}, new(recorder).record, "a")
			restore := b.backUp()
			p = b.restart(p)
			r := p.listen("a", "added")
			p.publish("a", "before")
			p.flush()
			p.disconnect()
			p.untilLogged("storing a client's progress") // so that its next write starts from a read
			restore(stream)

			p.cable.before(loss.mendedRecord, func() { p.cable.deaf.Store(true) })
			p.cable.cut.Store(false)
			p.until("it writes the mended record", p.cable.deaf.Load)
			p.untilLogged(loss.logged)

			p.mend()
			p.publish("added", "after")
			p.flush()
			require.Contains(t, r.texts(), "after")
		})
	}
}

func TestASubscriptionThatBeganBeyondTheNewEndMissesNothing(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	p.listen("a")
	p.publish("a", "kept")
	p.flush()
	restore := b.backUp()
	p = b.restart(p)
	p.publish("unheard", numbers(5)...)
	p.handle(bus.ClientOptions{}, new(recorder).record, "a", "added")
	p.stop()
	restore(eventsStream)

	b.process().publish("added", "after")
	p = b.restart(p)
	r := p.listen("a", "added")
	p.flush()
	require.Equal(t, []string{"after"}, r.texts())
}

func TestASecondLossBeforeAnyNewEventIsNoticedToo(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	r := p.listen("a")
	var restores []func(...string)
	for _, text := range numbers(2) {
		restores = append(restores, b.backUp())
		p.publish("a", text)
		p.flush()
	}
	for _, restore := range slices.Backward(restores) {
		logged := p.log.Count("the client goes on")
		restore(eventsStream)
		p.until("it has noticed", func() bool { return p.log.Count("the client goes on") > logged })
	}
	p.publish("a", "2")
	p.flush()
	require.Equal(t, numbers(3), r.texts())
}

func TestPruningTrustsNoCursorFromBeforeALoss(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	p.listen("a")
	p.publish("a", "1", "2", "3")
	p.flush()
	p.stop()
	b.delete(eventsStream)

	pruner := newProcess(t, b.URL(), natsstore.Options{Partitions: 2, Retention: time.Millisecond})
	pruner.publish("unheard", "pruned")
	pruner.publish("a", "after")
	pruner.start()
	pruner.until("it has pruned", func() bool { return pruner.stream().CachedInfo().State.Msgs < 2 })
	p = b.restart(p)
	r := p.listen("a")
	p.flush()
	require.Equal(t, []string{"after"}, r.texts())
}

func TestRunningProcessesPutBackARecordThatTheServerHasLost(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(b *broker, restore func(...string)){
		"OlderClients":   func(_ *broker, restore func(...string)) { restore(clientsStream) },
		"OlderStreams":   func(_ *broker, restore func(...string)) { restore(allStreams...) },
		"DeletedClients": func(b *broker, _ func(...string)) { b.delete(clientsStream) },
		"DeletedStreams": func(b *broker, _ func(...string)) { b.delete(allStreams...) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const keys = 4
			b := newBroker(t)
			p := b.process()
			p.handle(bus.ClientOptions{}, new(recorder).record, "old")
			restore := b.backUp()
			p = b.restart(p)
			var r recorder
			replicas := []*process{p, b.process()}
			for _, replica := range replicas {
				replica.handle(bus.ClientOptions{}, r.record, "old", "added")
				replica.start()
			}
			flush := func() {
				for _, replica := range replicas {
					replica.flush()
				}
			}
			p.publishRound("added", keys, 0)
			flush()

			lose(b, restore)
			p.publishRound("added", keys, 1)
			p.publishRound("old", keys, 2)
			flush()
			// An attempt that a rewind overtakes may be repeated.
			for key := range keys {
				var texts []string
				for _, e := range r.events() {
					if e.Key == strconv.Itoa(key) && (e.Payload.Text == "0" || !slices.Contains(texts, e.Payload.Text)) {
						texts = append(texts, e.Payload.Text)
					}
				}
				require.Equal(t, numbers(3), texts)
			}
			p.until("it is logged", func() bool { return p.log.Count("record of a client")+replicas[1].log.Count("record of a client") > 0 })
		})
	}
}

func TestARecordThatAnotherProcessMakesAnewSkipsNothing(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	r := p.listen("a")
	p.publish("a", "handled")
	p.flush()
	p.disconnect()
	b.delete(clientsStream)
	next := b.process()
	next.publish("a", "before it subscribes")
	var added recorder
	next.handle(bus.ClientOptions{}, added.record, "added", "a")
	next.publish("added", "its own")

	p.mend()
	p.untilLogged("record of a client")
	p.until("the event has come", func() bool { return len(r.texts()) == 2 })
	require.Equal(t, []string{"handled", "before it subscribes"}, r.texts())
	next.start()
	next.flush()
	require.Equal(t, []string{"its own"}, added.texts())
}

func TestMessageIDsFromBeforeARestoreSwallowNothing(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	run := func(p *process) *recorder {
		next := p.publisher("b")
		p.handleAs("relay", bus.ClientOptions{}, func(ctx context.Context, _ event) error { return next.Publish(ctx, note{"k", "tick"}) }, "a")
		r := &recorder{}
		p.handleAs("listener", bus.ClientOptions{}, r.record, "b")
		p.handle(attempts(1), func(context.Context, event) error { return errBroken }, "a")
		p.start()
		return r
	}
	p := b.process()
	run(p)
	p.stop()
	restore := b.backUp()

	// The first event leaves a dead letter, and a follow-on event that stays in the outbox.
	p = b.restart(p)
	run(p)
	p.cable.before(`"text":"tick"`, func() { p.cable.mute.Store(true) })
	require.NoError(t, p.Pause(p.ctx, "relay"))
	p.publish("a", "first")
	p.until("it is dead", func() bool { return len(p.dead()) == 1 })
	_ = p.Resume(p.ctx, "relay") // may be cut off
	p.until("the follow-on waits", func() bool {
		var n int
		return p.db.QueryRow(`SELECT count(*) FROM plugbus_relay`).Scan(&n) == nil && n == 1
	})
	p.conn.Close()
	restore(eventsStream, clientsStream)

	b.process().publish("a", "second, with the first one's number")
	p = b.restart(p)
	r := run(p)
	p.flush()
	require.Equal(t, []string{"tick", "tick"}, r.texts())
	require.Len(t, p.dead(), 2)
}

func TestLostDeadLettersAndKeysAreLoggedAndNewOnesAreKept(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	p.handle(attempts(1), func(context.Context, event) error { return errBroken }, "a")
	p.start()
	publish := func(text string) {
		require.NoError(t, p.publisher("a").Publish(p.ctx, note{"k", text}, bus.IdempotencyKey(text)))
		p.flush()
	}
	restore := b.backUp()
	publish("lost")
	looks, err := p.conn.SubscribeSync("$JS.API.STREAM.INFO." + keysStream)
	require.NoError(t, err)
	for range 3 { // the second look begins after the letter, and has ended by the third
		_, err = looks.NextMsgWithContext(p.ctx)
		require.NoError(t, err)
	}
	require.NoError(t, looks.Unsubscribe())
	restore(deadStream)
	b.delete(keysStream)
	publish("kept")
	require.Len(t, p.dead(), 1)
	p.untilLogged("stream=" + deadStream)
	p.untilLogged("stream=" + keysStream)

	p.stop()
	b.delete(eventsStream, deadStream)
	p = b.restart(p)
	p.start()
	p.untilLogged("stream=" + deadStream)
}
