package natsstore_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/conformance"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// fixture is a dump of the streams, and of the SQLite database beside them.
type fixture struct {
	Streams []fixtureStream `json:"streams"`
	SQL     []string        `json:"sql"` // lines; format 1 has only natsstore's rows, and no tables
}

type fixtureStream struct {
	Config   jetstream.StreamConfig `json:"config"`
	Messages []fixtureMessage       `json:"messages"`
}

type fixtureMessage struct {
	Time    string      `json:"time"`
	Subject string      `json:"subject"`
	Header  nats.Header `json:"header,omitempty"`
	Data    string      `json:"data"`
}

func readFixture(t *testing.T, format int) (f fixture) {
	text, err := os.ReadFile(fmt.Sprintf("testdata/format%d.json", format))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &f))
	return f
}

// load fills a new server and database. That dates each message anew, so the times that later messages and rows quote change with it.
func (f fixture) load(t *testing.T) (url string, db *sql.DB) {
	url, db = natstest.New(t).URL(), testenv.SQLite(t)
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
	script := strings.NewReplacer(times...).Replace(strings.Join(f.SQL, "\n"))
	if !strings.Contains(script, "CREATE TABLE") {
		tables, err := fs.ReadFile(sqlstore.Migrations(), "sqlite/00001_create.sql")
		require.NoError(t, err)
		script = string(tables) + strings.Join(f.SQL, ";\n")
	}
	_, err = db.ExecContext(ctx, script)
	require.NoError(t, err)
	return url, db
}

func dump(t *testing.T, url string, db *sql.DB) (f fixture) {
	js, err := jetstream.New(natstest.Connect(t, url))
	require.NoError(t, err)
	for _, name := range []string{"plugbus", "plugbus_clients", "plugbus_dead", "plugbus_keys"} {
		stream, err := js.Stream(t.Context(), name)
		require.NoError(t, err)
		s := fixtureStream{Config: stream.CachedInfo().Config}
		maps.DeleteFunc(s.Config.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, "_nats.") })
		for next := uint64(1); ; {
			m, err := stream.GetMsg(t.Context(), next, jetstream.WithGetMsgSubject(">"))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				break
			}
			require.NoError(t, err)
			// The server's own headers describe this request, or a condition of the first write.
			maps.DeleteFunc(m.Header, func(key string, _ []string) bool {
				return strings.HasPrefix(key, "Nats-") && key != jetstream.MsgIDHeader
			})
			s.Messages = append(s.Messages, fixtureMessage{m.Time.Format(time.RFC3339Nano), m.Subject, m.Header, string(m.Data)})
			next = m.Sequence + 1
		}
		f.Streams = append(f.Streams, s)
	}
	f.SQL = strings.Split(strings.TrimSpace(testenv.DumpSQLite(t, db)), "\n")
	return f
}

func keepingAll(t *testing.T, url string, db *sql.DB) conformance.Backend {
	conn := natstest.Connect(t, url)
	return conformance.Backend{DB: db, Open: func(t *testing.T) bus.Store {
		store, err := natsstore.Open(t.Context(), conn, db, natsstore.Options{Retention: conformance.Forever})
		require.NoError(t, err)
		return store
	}}
}

// The fixture is what format 1 wrote, and must never change. Client "c" has
// handled "done", dead-lettered "dead" after its Once, and is paused with "retrying",
// after one attempt, and "redriven". "delayed" is due, and the key "i" is taken.
func TestFormat1StillOpens(t *testing.T) {
	t.Parallel()
	f := readFixture(t, 1)
	url, db := f.load(t)
	p := processOn(t, url, db, natsstore.Options{Retention: conformance.Forever})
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

// The fixture is a dump of what conformance.WriteFormat2 left, and must never change.
func TestFormat2StillOpens(t *testing.T) {
	t.Parallel()
	conformance.CheckFormat2(t, func(t *testing.T) conformance.Backend {
		url, db := readFixture(t, 2).load(t)
		return keepingAll(t, url, db)
	})
}

// This is how a fixture is made. For a new format, add its states to the story, and run
//
//	PLUGBUS_FIXTURE=$PWD/bus/natsstore/testdata/format3 go test ./bus/natsstore -run TestWriteFixture
func TestWriteFixture(t *testing.T) {
	prefix := os.Getenv("PLUGBUS_FIXTURE")
	if prefix == "" {
		t.Skip("PLUGBUS_FIXTURE names no file to write")
	}
	var url string // of the latest copy
	var db *sql.DB
	var original func(fixture) conformance.Original
	original = func(f fixture) conformance.Original {
		url, db = f.load(t)
		return conformance.Original{
			Backend: keepingAll(t, url, db),
			Copy:    func() conformance.Original { return original(dump(t, url, db)) },
			Index:   func(func()) {}, // it is in memory
		}
	}
	conformance.WriteFormat2(t, original(readFixture(t, 1)))
	text, err := json.MarshalIndent(dump(t, url, db), "", "  ")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(prefix+".json", append(text, '\n'), 0o644))
}
