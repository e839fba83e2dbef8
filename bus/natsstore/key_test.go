package natsstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestAnIdempotencyKeyWhoseEventWasLostWithItsDatabaseCanBeUsed(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	listener := newProcess(t, url, natsstore.Options{Partitions: 1})
	r := listener.listen("a")
	publish := func(p *process, text string) {
		require.NoError(t, p.publisher("a").Publish(p.ctx, note{"k", text}, bus.IdempotencyKey("order 93")))
	}
	lost := newProcess(t, url, natsstore.Options{})
	lost.cable.before(`"text":"lost"`, func() { lost.cable.mute.Store(true) })
	publish(lost, "lost")
	lost.until("it has claimed the key", lost.cable.mute.Load)
	lost.conn.Close()

	for _, text := range []string{"second try", "repeat"} {
		p := newProcess(t, url, natsstore.Options{})
		publish(p, text)
		p.flush()
		listener.flush()
		require.Equal(t, []string{"second try"}, r.texts())
		listener.forgetMessageIDs()
	}
}

// forgetMessageIDs has the effect of waiting for the duplicate window to pass.
func (p *process) forgetMessageIDs() {
	stream := p.stream()
	config := stream.CachedInfo().Config
	require.NoError(p, p.js.DeleteStream(p.ctx, config.Name))
	_, err := p.js.CreateStream(p.ctx, config)
	require.NoError(p, err)
}

func TestOnceKnowsTheRepeatOfAnEventWhoseKeyWasNotMarkedAsSent(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	listener := newProcess(t, url, natsstore.Options{Partitions: 1})
	count := listener.counter()
	var r recorder
	listener.handle(bus.ClientOptions{}, func(ctx context.Context, e event) error {
		_ = r.record(ctx, e)
		return bus.Once(ctx, listener.db, increment)
	}, "a")
	listener.start()
	publish := func(p *process) {
		require.NoError(t, p.publisher("a").Publish(p.ctx, note{"k", "paid"}, bus.IdempotencyKey("order 93")))
	}
	crashed := newProcess(t, url, natsstore.Options{})
	crashed.cable.before("Plugbus-Key-State: sent", func() { crashed.cable.mute.Store(true) })
	publish(crashed)
	crashed.until("it has sent the event", crashed.cable.mute.Load)
	crashed.conn.Close()
	listener.flush()
	listener.forgetMessageIDs()

	p := newProcess(t, url, natsstore.Options{})
	publish(p)
	listener.until("the repeat has come", func() bool { return len(r.events()) == 2 })
	listener.flush()
	require.Equal(t, 1, count())
}

func (p *process) editStream(name string, edit func(*jetstream.StreamConfig)) {
	p.Helper()
	stream, err := p.js.Stream(p.ctx, name)
	require.NoError(p, err)
	config := stream.CachedInfo().Config
	edit(&config)
	_, err = p.js.UpdateStream(p.ctx, config)
	require.NoError(p, err)
}

func TestAFullStreamOfKeysIsNamedAndCostsNoRetainedEvent(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	r := p.listen("a")
	publish := func(text string) {
		require.NoError(t, p.publisher("a").Publish(p.ctx, note{"k", text}, bus.IdempotencyKey(text)))
	}
	texts := numbers(11)
	for _, text := range texts[:10] {
		publish(text)
	}
	p.flush()
	keys, err := p.js.Stream(p.ctx, keysStream)
	require.NoError(t, err)
	p.editStream(keysStream, func(c *jetstream.StreamConfig) { c.MaxBytes = int64(keys.CachedInfo().State.Bytes) + 1 })

	publish(texts[10])
	p.untilLogged("events wait in the outbox")
	time.Sleep(time.Second) // pruning, were it asked for, would take a quarter of this
	require.EqualValues(t, 10, p.stream().CachedInfo().State.Msgs)
	err = p.publisher("a").Publish(p.ctx, note{"k", "refused"})
	require.ErrorIs(t, err, bus.ErrFull)
	require.ErrorContains(t, err, `raise max_bytes of stream "plugbus_keys"`)
	p.untilLogged("nearly full")

	p.editStream(keysStream, func(c *jetstream.StreamConfig) { c.MaxBytes *= 2 })
	p.flush()
	require.Equal(t, texts, r.texts())
}
