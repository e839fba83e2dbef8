package natsstore_test

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestOpenNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	_, err := p.js.CreateStream(p.ctx, jetstream.StreamConfig{Name: "orders"})
	require.NoError(t, err)
	for want, options := range map[string]natsstore.Options{
		"option Name":             {Name: "a.b"},
		"option Partitions is -1": {Partitions: -1},
		"was made with 16":        {Partitions: 8},
		"option Replicas":         {Replicas: 6},
		"option Retention":        {Retention: -1},
		"option MaxBytes":         {MaxBytes: 100},
		"not made by plugbus":     {Name: "orders"},
	} {
		_, err := natsstore.Open(p.ctx, p.conn, p.db, options)
		require.ErrorContains(t, err, want)
	}
	_, err = natsstore.Open(p.ctx, nil, p.db, natsstore.Options{})
	require.ErrorContains(t, err, "connection is nil")
	_, err = natsstore.Open(p.ctx, p.conn, nil, natsstore.Options{})
	require.ErrorContains(t, err, "database is nil")

	store, err := natsstore.Open(p.ctx, p.conn, p.db, natsstore.Options{MaxBytes: 1 << 30})
	require.NoError(t, err)
	require.EqualValues(t, 1<<30, p.stream().CachedInfo().Config.MaxBytes)
	_, err = bus.New(bus.Options{Store: store})
	require.NoError(t, err)
	_, err = bus.New(bus.Options{Store: store})
	require.ErrorContains(t, err, "already serves a bus")
}

func TestANewerOrUnsafeStreamIsRefused(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	for _, c := range []struct {
		want string
		edit func(*jetstream.StreamConfig)
	}{
		{"may discard", func(c *jetstream.StreamConfig) { c.Discard = jetstream.DiscardOld }},
		{"may discard", func(c *jetstream.StreamConfig) {
			c.Discard, c.Retention = jetstream.DiscardNew, jetstream.InterestPolicy
		}},
		{"has format 2", func(c *jetstream.StreamConfig) { c.Metadata["plugbus.format"] = "2" }},
	} {
		p.editStream(eventsStream, c.edit)
		_, err := natsstore.Open(p.ctx, p.conn, p.db, natsstore.Options{})
		require.ErrorContains(t, err, c.want)
	}
}

func TestBusesWithDifferentNamesShareNothing(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	one, other := newProcess(t, url, natsstore.Options{}), newProcess(t, url, natsstore.Options{Name: "staging"})
	heardByOne, heardByOther := one.listen("a"), other.listen("a")
	one.publish("a", "one")
	other.publish("a", "other")
	one.flush()
	other.flush()
	require.Equal(t, []string{"one"}, heardByOne.texts())
	require.Equal(t, []string{"other"}, heardByOther.texts())
}
