package natsstore_test

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// fill stores events of the topic "a" with the keys shop/0, shop/1 and so on, faster than Publish would.
func (p *process) fill(events int) {
	p.Helper()
	data := fmt.Appendf(nil, `{"text":"%0200d"}`, 0)
	for i := range events {
		m := &nats.Msg{Subject: "plugbus.event.a.0", Data: data, Header: nats.Header{
			"ce-specversion": {"1.0"}, "ce-id": {bus.NewID().String()}, "ce-source": {"producer"}, "ce-type": {"a"},
			"ce-time": {time.Now().Format(time.RFC3339Nano)}, "ce-partitionkey": {"shop/" + strconv.Itoa(i)},
		}}
		if i%1000 < 999 && i < events-1 {
			require.NoError(p, p.conn.PublishMsg(m))
			continue
		}
		_, err := p.js.PublishMsg(p.ctx, m) // waits for those before it too
		require.NoError(p, err)
	}
}

func TestALookupReadsEachEventOnlyOnce(t *testing.T) {
	t.Parallel()
	const events = 3000
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	p.fill(events)
	p.until("the index is complete", func() bool {
		found, err := p.tracer().Lookup(p.ctx, driver.KeyTerm("7"), 1)
		require.NoError(t, err)
		return !found.Unsearched
	})
	p.publishKeys("new")
	before := p.conn.Stats().InMsgs
	require.Len(t, p.lookUp("new"), 1)
	require.Len(t, p.lookUp("2999"), 1)
	require.Less(t, p.conn.Stats().InMsgs-before, uint64(events/10))
}

func TestALookupThatRunsOutOfTimeSaysSoAndGoesOnLater(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	publisher := newProcess(t, url, natsstore.Options{})
	p := newProcess(t, url, natsstore.Options{}) // it is not started, so only the lookup makes requests
	publisher.publishKeys("indexed")
	require.Len(t, p.lookUp("indexed"), 1)
	publisher.publishKeys("x")
	p.cable.onWrite(func(sent []byte) {
		if bytes.Contains(sent, []byte("$JS.API.")) {
			time.Sleep(1100 * time.Millisecond)
		}
	})
	found, err := p.tracer().Lookup(p.ctx, driver.KeyTerm("x"), 1)
	require.NoError(t, err)
	require.Equal(t, driver.Found{Unsearched: true}, found)
	p.cable.onWrite(func([]byte) {})
	require.Len(t, p.lookUp("x"), 1)
}

func TestALookupFindsForeignEventsInAnyPartition(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 2})
	p.listen("a")
	for _, key := range []string{"0", "1"} {
		body := `{"specversion":"1.0","id":"` + key + `","source":"/other","type":"a","partitionkey":"order/` + key + `","data":{}}`
		_, err := p.js.PublishMsg(p.ctx, &nats.Msg{Subject: "plugbus.event.a.1", Header: nats.Header{"Status": {"404"}}, Data: []byte(body)})
		require.NoError(t, err)
	}
	p.flush()
	p.requireStates(states{"0": driver.Handled, "1": driver.Handled})
}

func TestALookupStartsAgainWhenTheStreamGoesBack(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.process().stop()
	restore := b.backUp()
	p := b.process()
	p.publishKeys("lost")
	lost := p.lookUp("lost")[0]
	restore(eventsStream)
	p.mend()
	p.listen("a")
	p.publishKeys("new")
	p.flush()
	require.Empty(t, p.lookUp("lost"))
	require.Equal(t, lost.Position, p.lookUp("new")[0].Position)
	require.Zero(t, p.fateOf(lost), "its Position is now another event's")
}

func TestRecentJumpsOverNotes(t *testing.T) {
	// Not parallel: each of its many round trips would wait for the tests that keep the CPU busy.
	const letters = 200
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	p.handle(attempts(1), func(context.Context, event) error { return errBroken }, "a")
	p.publishKeys(numbers(letters)...)
	p.start()
	p.flush()
	p.actOnAll(p.DiscardAll, letters)

	reads := p.cable.count("MSG.GET.plugbus ")
	found, err := p.tracer().Recent(p.ctx, 2)
	require.NoError(t, err)
	require.Equal(t, []string{"199", "198"}, []string{found.Events[0].Key, found.Events[1].Key})
	require.Less(t, reads.Load(), int64(letters))
}

// It does not run in parallel: the server must encode each page within a request's timeout, which takes the CPU.
func TestRecentStopsEarlyAtLargePayloads(t *testing.T) {
	const events = 150
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	large := note{Key: "k", Text: strings.Repeat("x", 500<<10)}
	for range events {
		require.NoError(t, p.publisher("a").Publish(p.ctx, large))
	}
	p.flush()
	found, err := p.tracer().Recent(p.ctx, 5000)
	require.NoError(t, err)
	require.Less(t, len(found.Events), events)
	require.True(t, found.More)
}
