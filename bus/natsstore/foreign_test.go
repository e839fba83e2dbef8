package natsstore_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// binaryMode returns the headers of a CloudEvent, with the given names and values in place of the defaults.
func binaryMode(pairs ...string) nats.Header {
	h := nats.Header{"ce-specversion": {"1.0"}, "ce-id": {"1"}, "ce-source": {"s"}, "ce-type": {"a"}}
	for i := 0; i < len(pairs); i += 2 {
		h.Set(pairs[i], pairs[i+1])
	}
	return h
}

// sendForeign publishes to the topic "a" as another program would.
func (p *process) sendForeign(header nats.Header, body string) {
	p.Helper()
	_, err := p.js.PublishMsg(p.ctx, &nats.Msg{Subject: "plugbus.event.a.0", Header: header, Data: []byte(body)})
	require.NoError(p, err)
}

func TestWhatTheBindingAllowsAForeignSenderIsReadRight(t *testing.T) {
	t.Parallel()
	const (
		payload  = `{"text":"x"}`
		envelope = `{"specversion":"1.0","id":"1","source":"body","type":"a","data":{"text":"x"}}`
	)
	content := func(e event) string { return fmt.Sprint(e.Source, "|", e.Key, "|", e.Payload.Text, "|", e.Header("h")) }
	at := func(e event) string { return e.PublishedAt.UTC().Format(time.RFC3339Nano) }
	trace := func(e event) string { return e.Header("traceparent") + "|" + e.Header("tracestate") }
	cases := []struct {
		name   string
		header nats.Header
		body   string
		read   func(event) string
		want   string
	}{
		{"structured with ce- headers", binaryMode("Content-Type", "application/cloudevents+json", "ce-datacontenttype", "application/json", "ce-partitionkey", "k", "ce-h", "v"), envelope, content, "body|a|x|"},
		{"Content-Type in another case", binaryMode("CONTENT-TYPE", "Application/CloudEvents+JSON ; charset=UTF-8"), envelope, content, "body|a|x|"},
		{"Content-Type without a format", binaryMode("content-type", "application/cloudevents"), envelope, content, "body|a|x|"},
		{"a quoted Content-Type", binaryMode("Content-Type", `"application/cloudevents+json"`), envelope, content, "body|a|x|"},
		{"binary with an event as its data", binaryMode("ce-datacontenttype", "application/cloudevents+json"), payload, content, "s|a|x|"},
		{"binary with a Content-Type", binaryMode("Content-Type", "Text/JSON; charset=utf-8"), payload, content, "s|a|x|"},
		{"names in another case", nats.Header{"Ce-Specversion": {"1.0"}, "CE-ID": {"1"}, "Ce-Source": {"s"}, "Ce-Type": {"a"}, "Ce-H": {"v"}}, payload, content, "s|a|x|v"},
		{"quoted values", binaryMode("ce-specversion", `"1.0"`, "ce-source", `"/my shop"`, "ce-partitionkey", `"a\"b\\c"`, "ce-h", `"%e2%82%AC\n"`), payload, content, `/my shop|a"b\c|x|€n`},
		{"escaped quotes", binaryMode("ce-h", "%22v%2522%22"), payload, content, `s|a|x|"v%22"`},
		{"quotes that do not enclose the value", binaryMode("ce-h", `"a" or "b"`), payload, content, `s|a|x|"a" or "b"`},
		{"a header that is repeated", binaryMode("CE-ID", "1"), payload, content, "s|a|x|"},
		{"a datacontenttype without data", binaryMode("ce-datacontenttype", "text/xml"), "", content, "s|a||"},
		{"null members", nil, `{"specversion":"1.0","id":"1","source":"s","type":"a","time":null,"data":null,"data_base64":"eyJ0ZXh0IjoieCJ9"}`, content, "s|a|x|"},
		{"a lower-case time", binaryMode("ce-time", "2026-01-02t03:04:05.5z"), payload, at, "2026-01-02T03:04:05.5Z"},
		{"a leap second", binaryMode("ce-time", "2016-12-31T15:59:60.5-08:00"), payload, at, "2017-01-01T00:00:00.5Z"},
		{"a time with a space", binaryMode("ce-time", "2026-01-02%2003:04:05Z"), payload, at, "2026-01-02T03:04:05Z"},
		{"a trace context of NATS beside the event's", binaryMode("traceparent", "hop", "ce-traceparent", "event", "Tracestate", "v=%41"), payload, trace, "event|v=%41"},
	}
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	r := p.listen("a")
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			before := len(r.events())
			p.sendForeign(c.header, c.body)
			p.flush()
			require.Len(t, r.events(), before+1)
			require.Equal(t, c.want, c.read(r.events()[before]))
		})
	}
}

func TestTheBusReadsItsOwnQuotesAndBytesAsTheyWere(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	r := p.listen("a")
	keys := []string{`"quoted"`, " spaced ", "\xff\xc0\xa0", "%22"}
	for _, key := range keys {
		require.NoError(t, p.publisher("a").Publish(p.ctx, note{Key: key}))
	}
	p.flush()
	var read []string
	for _, e := range r.events() {
		read = append(read, e.Key)
	}
	require.ElementsMatch(t, keys, read)
}
