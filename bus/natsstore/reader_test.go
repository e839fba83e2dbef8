package natsstore_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestTheRetryOfAnEventThatUnsubscribeDroppedDelaysNothing(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	c := p.client("c", bus.ClientOptions{Retry: bus.Retry{Attempts: 2, Min: time.Hour, Max: time.Hour}})
	failing, err := bus.Subscribe(p.ctx, c, topic("a"), func(context.Context, event) error { return errBroken })
	require.NoError(t, err)
	p.start()
	p.publish("a", "dropped")
	p.until("it waits for its retry", func() bool { return p.log.Count("will retry") > 0 })
	require.NoError(t, failing.Unsubscribe(p.ctx))

	var r recorder
	_, err = bus.Subscribe(p.ctx, c, topic("a"), r.record)
	require.NoError(t, err)
	p.publish("a", "next")
	p.flush()
	require.Equal(t, []string{"next"}, r.texts())
}

// This test is not parallel. It makes one request after another, 1,500 times, and each would wait behind the busy tests.
func TestAPartitionReadsUnder512EventsAhead(t *testing.T) {
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	stream := p.stream()
	var started, mostAhead atomic.Uint64
	p.handle(bus.ClientOptions{}, func(ctx context.Context, _ event) error {
		n := started.Add(1)
		for consumer := range stream.ListConsumers(ctx).Info() {
			mostAhead.Store(max(mostAhead.Load(), max(consumer.Delivered.Stream, n)-n))
		}
		return nil
	}, "a")
	p.publish("a", numbers(1500)...)
	p.start()
	p.flush()
	require.Positive(t, mostAhead.Load())
	require.Less(t, mostAhead.Load(), uint64(512))
}

func TestEventsLostWithTheConnectionAreReadAgain(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	p, other := newProcess(t, url, natsstore.Options{Partitions: 1}), newProcess(t, url, natsstore.Options{})
	r := p.listen("a")
	p.publish("a", "before")
	p.flush()
	p.cable.deaf.Store(true)
	other.publish("a", "lost")
	stream := other.stream()
	other.until("the server has sent it", func() (sent bool) {
		for consumer := range stream.ListConsumers(other.ctx).Info() {
			sent = sent || consumer.Delivered.Stream == 2
		}
		return sent
	})
	p.mend()
	p.flush()
	require.Equal(t, []string{"before", "lost"}, r.texts())
}
