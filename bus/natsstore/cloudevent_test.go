package natsstore_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	cenats "github.com/cloudevents/sdk-go/protocol/nats_jetstream/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	cloudevent "github.com/cloudevents/sdk-go/v2/event"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

const traceparent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"

func TestTheCloudEventsSDKReadsWhatTheBusPublishes(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	id := bus.NewID()
	require.NoError(t, p.publisher("order.placed").Publish(p.ctx, note{"mugshop/93", "x"},
		bus.WithID(id), bus.WithHeader("traceparent", traceparent), bus.WithHeader("X-Tenant", "mugshop")))

	js, err := p.conn.JetStream()
	require.NoError(t, err)
	foreign, err := js.SubscribeSync("plugbus.event.order~placed.*")
	require.NoError(t, err)
	m, err := foreign.NextMsgWithContext(p.ctx)
	require.NoError(t, err)
	require.Equal(t, "plugbus.event.order~placed.9", m.Subject, "the example in docs/reference/jetstream.md")
	e, err := binding.ToEvent(p.ctx, cenats.NewMessage(m))
	require.NoError(t, err)
	require.NoError(t, e.Validate())

	var payload note
	require.NoError(t, e.DataAs(&payload))
	require.Equal(t, note{"mugshop/93", "x"}, payload)
	require.Equal(t, []string{id.String(), "order.placed", "producer"}, []string{e.ID(), e.Type(), e.Source()})
	require.WithinDuration(t, time.Now(), e.Time(), patience)
	require.Equal(t, map[string]any{"partitionkey": "mugshop/93", "traceparent": traceparent}, e.Extensions())
}

func TestTheBusHandlesWhatTheCloudEventsSDKPublishes(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	count := p.counter()
	var r recorder
	p.handle(attempts(1), func(ctx context.Context, e event) error {
		return errors.Join(bus.Once(ctx, p.db, increment), r.record(ctx, e))
	}, "a")
	p.start()

	sender, err := cenats.NewSenderFromConn(p.conn, "plugbus", "plugbus.event.a.0", nil)
	require.NoError(t, err)
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	sources := []string{"/billing", "/billing", "/crm"}
	for i, mode := range []func(context.Context) context.Context{binding.WithForceBinary, binding.WithForceStructured, binding.WithForceBinary} {
		e := cloudevent.New()
		e.SetID("invoice 7")
		e.SetSource(sources[i])
		e.SetType("a")
		e.SetTime(at)
		e.SetExtension("partitionkey", "100%")
		e.SetExtension("traceparent", traceparent)
		e.SetExtension("priority", 3)
		require.NoError(t, e.SetData("application/json", note{Text: strconv.Itoa(i)}))
		require.NoError(t, sender.Send(mode(p.ctx), binding.ToMessage(&e)))
	}
	p.flush()

	require.Equal(t, numbers(3), r.texts())
	for i, e := range r.events() {
		require.Equal(t, []any{sources[i], "100%", at, traceparent, "3", e.ID},
			[]any{e.Source, e.Key, e.PublishedAt.UTC(), e.Header("traceparent"), e.Header("priority"), e.Flow})
	}
	require.Equal(t, 2, count(), "an ID counts once for each source")
}

func TestAMalformedMessageIsADeadLetterWithItsBytes(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	r := p.listen("a")
	cases := []struct {
		header     nats.Header
		body, want string
	}{
		{nil, "\x00\xff\nnot JSON", "no JSON object"},
		{nil, `{"text":"plain JSON"}`, "specversion"},
		{nil, `{"specversion":"1.0","id":"1","data":{}}`, "lacks one of"},
		{binaryMode("ce-time", "yesterday"), `{}`, "RFC 3339"},
		{binaryMode("ce-datacontenttype", "text/xml"), `<a/>`, "not JSON"},
		{binaryMode("ce-id", "2"), `{"text":`, "does not decode"},
		{binaryMode("Content-Type", "application/cloudevents+json"), `{"text":"no envelope"}`, "specversion"},
		{binaryMode("Content-Type", "Application/CloudEvents-Batch+JSON"), `[]`, "send one event"},
		{binaryMode("Content-Type", "application/cloudevents+protobuf"), `{}`, "send one event"},
		{binaryMode("ce-source", "%C0%A0"), `{}`, "not UTF-8"},
		{binaryMode("CE-ID", "2"), `{}`, "two values"},
		{binaryMode("ce-datacontenttype", "application/json; charset=iso-8859-1"), "{\"text\":\"caf\xe9\"}", "not UTF-8"},
		{nil, `{"specversion":"1.0","id":"1","source":"s","type":"a","data":{},"data_base64":"e30="}`, "both data and data_base64"},
	}
	for _, c := range cases {
		p.sendForeign(c.header, c.body)
	}
	p.publish("a", "good")
	p.flush()
	first := p.dead()
	_, err := p.RedriveAll(p.ctx, "c")
	require.NoError(t, err)
	p.flush()

	require.Equal(t, []string{"good"}, r.texts())
	for _, letters := range [][]bus.DeadLetter{first, p.dead()} {
		require.Len(t, letters, len(cases))
		for i, c := range cases {
			require.Equal(t, []any{first[i].ID, "a", c.body}, []any{letters[i].ID, letters[i].Topic, string(letters[i].Payload)})
			require.Contains(t, letters[i].Error, c.want)
		}
	}
	_, err = p.js.Publish(p.ctx, "plugbus.event.a.1", nil)
	require.Error(t, err, "the server refuses a partition that nobody reads")
}
