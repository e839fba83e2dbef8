package natsstore_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// fixture is a dump of the streams, and of the rows that are natsstore's.
type fixture struct {
	Streams []struct {
		Config   jetstream.StreamConfig
		Messages []struct {
			Time, Subject, Data string
			Header              nats.Header
		}
	}
	SQL []string
}

// load fills a server. That dates each message anew, so the times that later messages quote change with it.
func (f fixture) load(t *testing.T, url string) {
	js, err := jetstream.New(natstest.Connect(t, url))
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var times []string
	for _, s := range f.Streams {
		stream, err := js.CreateStream(ctx, s.Config)
		require.NoError(t, err)
		for _, m := range s.Messages {
			ack, err := js.PublishMsg(ctx, &nats.Msg{Subject: m.Subject, Header: m.Header, Data: []byte(strings.NewReplacer(times...).Replace(m.Data))})
			require.NoError(t, err)
			stored, err := stream.GetMsg(ctx, ack.Sequence)
			require.NoError(t, err)
			times = append(times, m.Time, stored.Time.Format(time.RFC3339Nano))
		}
	}
}

// The fixture is what format 1 wrote, and must never change. Client "c" has
// handled "done", dead-lettered "dead" after its Once, and is paused with "retrying",
// after one attempt, and "redriven". "delayed" is due, and the key "i" is taken.
func TestFormat1StillOpens(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	var f fixture
	require.NoError(t, json.Unmarshal(text, &f))
	url, db := natstest.New(t).URL(), testenv.SQLite(t)
	f.load(t, url)
	options := natsstore.Options{Retention: 200 * 365 * 24 * time.Hour}
	processOn(t, url, db, options).stop() // makes the tables
	for _, statement := range f.SQL {
		_, err := db.ExecContext(t.Context(), statement)
		require.NoError(t, err)
	}

	p := processOn(t, url, db, options)
	count := p.counter()
	var r recorder
	p.handle(bus.ClientOptions{}, func(ctx context.Context, e event) error {
		return errors.Join(bus.Once(ctx, db, increment), r.record(ctx, e))
	}, "order.placed")
	p.start()
	require.True(t, p.stats().Paused)
	p.until("the delayed event has joined the queue", func() bool { return p.stats().Backlog == 3 })
	letters := p.dead()
	require.Len(t, letters, 1)
	require.Equal(t, []any{`{"key":"k","text":"dead"}`, errBroken.Error(), 1}, []any{string(letters[0].Payload), letters[0].Error, letters[0].Attempts})

	require.NoError(t, p.publisher("order.placed").Publish(p.ctx, note{"k", "repeat"}, bus.IdempotencyKey("i")))
	p.publish("order.placed", "new")
	require.NoError(t, p.Resume(p.ctx, "c"))
	p.flush()
	require.Equal(t, []string{"retrying", "redriven", "delayed", "new"}, r.texts())
	e := r.events()[0]
	require.Equal(t, "producer k 2 v w "+traceparent, fmt.Sprint(e.Source, " ", e.Key, " ", e.Attempt, " ", e.Header("h"), " ", e.Header("traceparent")))
	last, err := p.stream().GetLastMsgForSubject(p.ctx, f.Streams[0].Messages[0].Subject)
	require.NoError(t, err)
	require.Contains(t, string(last.Data), "new", "a key keeps its partition")

	require.NoError(t, p.Replay(p.ctx, "c", time.Time{}))
	p.flush()
	require.Equal(t, []string{"done", "dead"}, r.texts()[4:6])
	require.Equal(t, 4, count(), "the marks of Once were read")
}
