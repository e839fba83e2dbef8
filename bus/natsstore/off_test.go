package natsstore_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// offManifest is the client "c" as a module.
func offManifest() *bus.Manifest {
	return bus.NewManifest("c", bus.Subscribes(topic("a"), (*recorder).record), bus.Subscribes(topic("b"), (*recorder).record),
		bus.Configure(bus.ClientOptions{MaxBacklog: 1}))
}

func (p *process) switchOff() {
	p.Helper()
	require.NoError(p, p.RegisterOff(offManifest()))
}

func TestTheBacklogOfAModuleThatIsOffCannotFillTheStream(t *testing.T) {
	t.Parallel()
	url, options := natstest.New(t).URL(), natsstore.Options{MaxBytes: 1 << 20, Partitions: 2}
	first := newProcess(t, url, options)
	first.handle(bus.ClientOptions{}, new(recorder).record, "a", "b")
	first.publish("a", "1")
	first.publish("b", "2")
	first.publish("a", "3")
	first.stop()

	off := newProcess(t, url, options)
	off.switchOff()
	off.start()
	for range 15 { // more than the stream holds
		off.until("there is room", func() bool {
			return off.publisher("a").Publish(off.ctx, note{"k", strings.Repeat("x", 100<<10)}) == nil
		})
	}
	require.Equal(t, bus.Stats{Client: "c", Dead: 3, MaxBacklog: 1, Off: true}, off.stats())
	require.Contains(t, off.dead()[0].Error, "switched off")
	require.Positive(t, off.log.Count("redrive them just before you switch it on"))

	on := newProcess(t, url, options)
	got := on.listen("a", "b")
	_, err := on.RedriveAll(on.ctx, "c")
	require.NoError(t, err)
	on.flush()
	require.Equal(t, []string{"1", "2", "3"}, got.texts())
}

func TestAReplicaThatWasCutOffMissesNothingAlthoughAnotherSwitchedItsModuleOff(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	on, off := b.process(), b.process()
	got := on.listen("a", "b")
	off.switchOff()
	off.start()
	on.disconnect()
	off.until("the module is off", func() bool { return off.stats().Off })
	off.publish("a", "1", "2")

	on.mend()
	off.until("the module is on", func() bool { return !off.stats().Off })
	on.flush()
	require.Equal(t, []string{"1", "2"}, got.texts())
}

func TestWhatWaitedInTheOutboxIsKeptForAModuleThatIsSwitchedOff(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	p.handle(bus.ClientOptions{}, new(recorder).record, "a")
	p = b.restart(p)
	p.disconnect()
	p.publish("a", "in the outbox")
	p.stop()

	p = processOn(t, b.URL(), p.db, natsstore.Options{})
	p.switchOff()
	p.publish("a", "missed")
	p.flush()
	p = b.restart(p)
	got := p.listen("a")
	p.flush()
	require.Equal(t, []string{"in the outbox"}, got.texts())
}

func TestAModuleThatIsOffRefusesNoPublisherThatStartsWhileNATSIsDown(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	first := b.process()
	first.switchOff()
	first.stop()
	for _, register := range []func(*bus.Bus, *bus.Manifest) error{(*bus.Bus).RegisterOff, (*bus.Bus).RegisterElsewhere} {
		p := &process{T: t, db: first.db, cable: &cable{}}
		p.cable.cut.Store(true)
		p.conn = natstest.Connect(t, b.URL(), nats.SetCustomDialer(p.cable), nats.RetryOnFailedConnect(true))
		store, err := natsstore.Open(first.ctx, p.conn, p.db, natsstore.Options{})
		require.NoError(t, err)
		p.run(first.ctx, store)
		require.NoError(t, register(p.Bus, offManifest()))
		p.publish("a", "1", "2", "3")
		p.stop()
	}
}

func TestAModuleStaysOffWhenTheStreamGoesBack(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	p := b.process()
	p.handle(bus.ClientOptions{}, new(recorder).record, "a")
	p.publish("a", "kept")
	p.stop()
	restore := b.backUp()
	p = processOn(t, b.URL(), p.db, natsstore.Options{})
	p.publish("a", "lost", "lost")
	p.switchOff()
	p.stop()
	restore(eventsStream)

	p = processOn(t, b.URL(), p.db, natsstore.Options{})
	p.switchOff()
	p.publish("a", "missed") // under the number of a lost one
	p = b.restart(p)
	got := p.listen("a")
	p.publish("a", "new")
	p.flush()
	require.Equal(t, []string{"kept", "new"}, got.texts())
}

func TestEventsThatPassedAnAtMostOnceModuleDoNotCrowdOutItsBacklog(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	options, got := bus.ClientOptions{AtMostOnce: true, MaxBacklog: 2}, &recorder{}
	p := b.process()
	p.handle(options, got.record, "a")
	p.publish("a", "kept")
	p = b.restart(p)
	p.switchOff()
	p.publish("a", numbers(10)...)
	p = b.restart(p)
	p.handle(options, got.record, "a")
	p.start()
	p.flush()
	require.Equal(t, []string{"kept"}, got.texts())
	require.Zero(t, p.stats().Dropped)
}
