package natsstore

import (
	"bytes"
	"net/http"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// FuzzDecode checks that any message becomes an event or a dead letter, and
// that either survives being stored again, as a dead letter or a redriven event is.
func FuzzDecode(f *testing.F) {
	const required = "ce-specversion: 1.0\r\nce-id: 1\r\nce-source: s\r\nce-type: a\r\n"
	f.Add("a", required+"ce-partitionkey: %00%zz\r\nce-time: 2026-01-02T03:04:05+01:00\r\n", []byte(`{}`))
	f.Add("a.b", required+"Plugbus-Header: X.y=a%20b\r\nce-traceparent: t\r\nce-causationid: c\r\nce-correlationid: f\r\n", []byte(nil))
	f.Add("a", "", []byte(`{"specversion":"1.0","id":"1","source":"s","type":"a","n":1,"data_base64":"e30="}`))
	f.Add("a", required+"ce-h: \"a\\\"b\" \r\nce-time: 2016-12-31t23:59:60z\r\nContent-Type: Text/JSON;\r\n", []byte(`{}`))
	f.Add("é", "Plugbus-Malformed: why\r\n", []byte("\xff"))
	stored := time.Unix(1e9, 0)
	f.Fuzz(func(t *testing.T, topic, fields string, data []byte) {
		header, _ := nats.DecodeHeadersMsg([]byte("NATS/1.0\r\n" + fields + "\r\n"))
		e := decode(topic, header, data, 1, stored)
		require.True(t, driver.ValidName(e.Topic) && e.Key != "")
		if e.malformed != nil {
			require.Equal(t, data, e.Data)
			return
		}

		wire := bytes.NewBufferString("NATS/1.0\r\n")
		require.NoError(t, http.Header(e.copyTo("", derivedID()).Header).Write(wire))
		require.Less(t, wire.Len(), 60<<10, "JetStream takes 64 KiB of headers")
		header, err := nats.DecodeHeadersMsg(append(wire.Bytes(), "\r\n"...))
		require.NoError(t, err)
		again := decode(topic, header, e.Data, 2, stored)
		again.legacyID = e.legacyID // a copy has no quotes
		require.Equal(t, e, again)
	})
}
