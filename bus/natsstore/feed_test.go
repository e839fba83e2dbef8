package natsstore_test

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// follow starts the bus with a PerProcess client "c" that records the topic "a".
func (p *process) follow() *recorder {
	r := &recorder{}
	p.handle(bus.ClientOptions{PerProcess: true}, r.record, "a")
	p.start()
	return r
}

func (p *process) requireFed(r *recorder, dropped int, want ...string) {
	p.Helper()
	p.flush()
	require.Equal(p, want, r.texts())
	require.EqualValues(p, dropped, p.stats().Dropped)
}

func (p *process) deleteConsumer() {
	stream := p.stream()
	p.until("there is a consumer", func() bool { return p.stream().CachedInfo().State.Consumers > 0 })
	require.NoError(p, stream.DeleteConsumer(p.ctx, <-stream.ConsumerNames(p.ctx).Name()))
}

func (p *process) untilPruned() {
	p.flush()
	p.until("all events are pruned", func() bool { return p.stream().CachedInfo().State.Msgs == 0 })
}

func TestAPerProcessClientGetsAllNewEventsAfterAFaultOfTheServer(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(b *broker, p *process, restore func(...string)){
		"Restart":       func(_ *broker, _ *process, restore func(...string)) { restore() },
		"DeletedStream": func(b *broker, _ *process, _ func(...string)) { b.delete(eventsStream) },
		"LostEnd": func(_ *broker, p *process, restore func(...string)) {
			p.disconnect() // so it gets no notice of the shutdown
			restore(eventsStream)
			p.mend()
		},
		"DeletedConsumer": func(_ *broker, p *process, _ func(...string)) { p.deleteConsumer() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBroker(t)
			p := b.process()
			p.publish("a", "too early")
			restore := b.backUp()
			p = b.restart(p)
			r := p.follow()
			p.publish("a", "0", "1", "2")
			p.flush()
			fault(b, p, restore)
			p.publish("a", "3", "4") // after a loss, their numbers are ones that it has passed
			p.requireFed(r, 0, numbers(5)...)
		})
	}
}

func TestAPerProcessClientThatStartsWhileNATSIsDownGetsWhatFollows(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	first, other := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{})
	first.publish("a", "too early")
	first.stop()

	p := &process{T: t, db: first.db, cable: &cable{}}
	p.cable.cut.Store(true)
	p.conn = natstest.Connect(t, url, nats.SetCustomDialer(p.cable), nats.RetryOnFailedConnect(true))
	store, err := natsstore.Open(first.ctx, p.conn, p.db, natsstore.Options{})
	require.NoError(t, err)
	p.run(first.ctx, store)
	r := p.follow()
	other.publish("a", "from a process that was back sooner")
	p.publish("a", "its own")
	p.cable.cut.Store(false)
	p.requireFed(r, 0, "from a process that was back sooner", "its own")
}

func TestEventsPrunedWhileAPerProcessClientIsCutOffAreCounted(t *testing.T) {
	t.Parallel()
	url, options := natstest.New(t).URL(), natsstore.Options{Retention: time.Millisecond}
	p, other := newProcess(t, url, options), newProcess(t, url, options)
	other.start()
	r := p.follow()
	p.publish("a", "before")
	p.flush()
	p.disconnect()
	other.publish("a", numbers(5)...)
	other.untilPruned()
	p.mend()
	p.requireFed(r, 5, "before")
}

// While a frozen process asks for nothing, pruning moves its consumer on without a sign.
func TestEventsPrunedBetweenTwoPullsOfAPerProcessClientAreCounted(t *testing.T) {
	t.Parallel()
	url, options := natstest.New(t).URL(), natsstore.Options{Retention: time.Millisecond}
	p, other := newProcess(t, url, options), newProcess(t, url, options)
	other.start()
	r, frozen := p.follow(), p.gate()
	p.publish("a", "before")
	p.flush()
	p.cable.before("CONSUMER.MSG.NEXT", frozen.wait)
	other.deleteConsumer()
	p.until("it is about to pull", frozen.reached)
	other.publish("a", numbers(5)...)
	other.untilPruned()
	other.stop()
	newProcess(t, url, natsstore.Options{}).publish("a", "kept")
	frozen.open()
	p.until("it goes on unasked", func() bool { return len(r.texts()) > 1 })
	p.requireFed(r, 5, "before", "kept")
}

func TestPruningOfOtherTopicsIsNoDropForAPerProcessClient(t *testing.T) {
	t.Parallel()
	url, options := natstest.New(t).URL(), natsstore.Options{Retention: 4 * time.Second}
	p, other := newProcess(t, url, options), newProcess(t, url, options)
	other.start()
	r := p.follow()
	other.publish("unheard", numbers(5)...)
	other.untilPruned()
	p.deleteConsumer()
	other.publish("a", "x")
	p.requireFed(r, 0, "x")
}

func TestAMalformedMessageIsCountedAsDroppedByAPerProcessClient(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	r := p.follow()
	p.sendForeign(nil, "no event")
	p.publish("a", "sound")
	p.requireFed(r, 1, "sound")
	require.Positive(t, p.log.Count("a message that is no event"))
}

func TestAPerProcessClientLeavesNothingOnTheServer(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	r := p.follow()
	p.publish("a", "x")
	p.requireFed(r, 0, "x")
	for name, want := range map[string]uint64{eventsStream: 1, clientsStream: 0, deadStream: 0, keysStream: 0} {
		stream, err := p.js.Stream(p.ctx, name)
		require.NoError(t, err)
		require.Equal(t, want, stream.CachedInfo().State.LastSeq, "writes to %s", name)
	}
	deletions := p.cable.count("CONSUMER.DELETE")
	p.stop()
	p.until("the consumer is gone", func() bool { return p.stream().CachedInfo().State.Consumers == 0 })
	require.Positive(t, deletions.Load(), "it has not just expired")
}
