package natsstore_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestAProcessRestartsWhileNATSIsDown(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	first, other := newProcess(t, url, natsstore.Options{Partitions: 2}), newProcess(t, url, natsstore.Options{})
	first.handle(bus.ClientOptions{}, new(recorder).record, "a")
	first.publish("a", "1")
	first.publish("new", "before its subscription")
	first.stop()

	p := &process{T: t, db: first.db, cable: &cable{}}
	p.cable.cut.Store(true)
	p.conn = natstest.Connect(t, url, nats.SetCustomDialer(p.cable), nats.RetryOnFailedConnect(true))
	_, err := natsstore.Open(first.ctx, p.conn, testenv.SQLite(t), natsstore.Options{})
	require.ErrorContains(t, err, "the first start with this database needs the server")
	store, err := natsstore.Open(first.ctx, p.conn, p.db, natsstore.Options{})
	require.NoError(t, err)
	p.run(first.ctx, store)
	var r, added recorder
	p.handle(bus.ClientOptions{MaxBacklog: 2}, r.record, "a")
	p.handleAs("added", bus.ClientOptions{}, added.record, "new")
	p.start()
	p.publish("a", "2", "3")
	require.ErrorIs(t, p.publisher("a").Publish(p.ctx, note{}), bus.ErrFull)
	other.publish("new", "from a process that was back sooner")

	p.cable.cut.Store(false)
	p.flush()
	require.Equal(t, []string{"1", "2", "3"}, r.texts())
	require.Equal(t, []string{"from a process that was back sooner"}, added.texts())
}

func TestWhatWaitsInASharedOutboxIsNotOvertakenAfterAnOutage(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	p := newProcess(t, url, natsstore.Options{})
	r := p.listen("a")
	replica := processOn(t, url, p.db, natsstore.Options{})
	p.disconnect()
	replica.disconnect()
	replica.publish("a", "1")
	replica.stop()
	p.until("its relay has noticed the outage", func() bool { return p.log.Count("events wait in the outbox") > 0 })
	p.cable.cut.Store(false)
	p.until("it is connected", p.conn.IsConnected)
	p.publish("a", "2")
	p.flush()
	require.Equal(t, []string{"1", "2"}, r.texts())
}

func TestHandledEventsMakeRoomOnAFullServer(t *testing.T) {
	t.Parallel()
	node := natstest.New(t, func(o *server.Options) { o.JetStreamMaxStore = 2 << 20 })
	p := newProcess(t, node.URL(), natsstore.Options{Partitions: 1})
	r := p.listen("a")
	for range 12 {
		p.publish("a", strings.Repeat("x", 300<<10))
		p.flush()
	}
	require.Len(t, r.texts(), 12)
}

func TestANewTopicKeepsItsPlaceAsSoonAsSubscribeReturns(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	old, next := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{})
	var r recorder
	old.handle(bus.ClientOptions{}, r.record, "a")
	old.start()
	old.publish("a", "0")
	old.flush()
	next.handle(bus.ClientOptions{}, r.record, "a", "added")
	next.publish("added", "1")
	next.publish("a", "2")
	next.start()
	next.flush()
	require.Equal(t, numbers(3), r.texts())
}
