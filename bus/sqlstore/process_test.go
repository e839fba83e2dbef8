package sqlstore_test

import (
	"context"
	"database/sql"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

const patience = 90 * time.Second

type note struct {
	Key  string `json:"key"`
	Text string `json:"text"`
}

type (
	event   = bus.Event[note]
	handler = func(context.Context, event) error
)

func topic(name string) bus.Topic[note] {
	return bus.NewTopic[note](name).KeyedBy(func(n note) string { return n.Key })
}

func onBoth(t *testing.T, test func(*testing.T, *sql.DB)) {
	t.Parallel()
	for name, empty := range map[string]func(testing.TB) *sql.DB{"sqlite": oneConnection, "postgres": testenv.Postgres} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, empty(t))
		})
	}
}

// process is one bus on a database, as one running program would have.
type process struct {
	*testing.T
	*bus.Bus
	ctx       context.Context
	source    *bus.Client
	log       list
	abandoned bool
}

func boot(t *testing.T, db *sql.DB) *process { return bootWith(t, db, sqlstore.Options{}) }

func bootWith(t *testing.T, db *sql.DB, options sqlstore.Options) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	p := &process{T: t, ctx: ctx}
	store, err := sqlstore.Open(ctx, db, options)
	require.NoError(t, err)
	p.Bus, err = bus.New(bus.Options{Store: store, Logger: slog.New(slog.NewTextHandler(&p.log, nil))})
	require.NoError(t, err)
	t.Cleanup(func() {
		if !p.abandoned {
			p.stop()
		}
		if t.Failed() {
			t.Log(p.log.all())
		}
	})
	p.source, err = p.NewClient("source", bus.ClientOptions{})
	require.NoError(t, err)
	return p
}

func (p *process) start() *process { require.NoError(p, p.Start(p.ctx)); return p }
func (p *process) stop()           { require.NoError(p, p.Stop(p.ctx)) }
func (p *process) flush()          { p.Helper(); require.NoError(p, p.Flush(p.ctx)) }

// abandon stops the bus without waiting for its handlers.
func (p *process) abandon() {
	over, cancel := context.WithCancel(p.ctx)
	cancel()
	require.ErrorIs(p, p.Stop(over), context.Canceled)
	p.abandoned = true
}

func (p *process) handle(name string, options bus.ClientOptions, h handler, topics ...string) *process {
	p.Helper()
	c, err := p.NewClient(name, options)
	require.NoError(p, err)
	for _, name := range topics {
		_, err := bus.Subscribe(p.ctx, c, topic(name), h)
		require.NoError(p, err)
	}
	return p
}

func (p *process) listen(name string, topics ...string) *list {
	p.Helper()
	l := &list{}
	p.handle(name, bus.ClientOptions{}, l.record, topics...)
	return l
}

func (p *process) publisher(name string) *bus.Publisher[note] {
	publisher, err := bus.NewPublisher(p.source, topic(name))
	require.NoError(p, err)
	return publisher
}

func (p *process) publish(name string, texts ...string) {
	p.Helper()
	for _, text := range texts {
		require.NoError(p, p.publisher(name).Publish(p.ctx, note{"k", text}))
	}
}

func (p *process) stats(name string) bus.Stats {
	p.Helper()
	all, err := p.Stats(p.ctx)
	require.NoError(p, err)
	if i := slices.IndexFunc(all, func(s bus.Stats) bool { return s.Client == name }); i >= 0 {
		return all[i]
	}
	return bus.Stats{}
}

func (p *process) logged(text string) bool {
	return strings.Contains(strings.Join(p.log.all(), ""), text)
}

// list collects the texts of events, or the lines of a log.
type list struct {
	mu    sync.Mutex
	texts []string
}

func (l *list) add(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.texts = append(l.texts, text)
}

func (l *list) record(_ context.Context, e event) error { l.add(e.Payload.Text); return nil }
func (l *list) Write(line []byte) (int, error)          { l.add(string(line)); return len(line), nil }

func (l *list) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.texts)
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(limit), "timed out until %s", what)
	}
}

func receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		t.Fatal("nothing came in time")
	}
	return value
}

// gate returns a channel, and a function that closes it, as the end of the test does too.
func gate(t *testing.T) (<-chan struct{}, func()) {
	ctx, open := context.WithCancel(t.Context())
	return ctx.Done(), open
}

func execute(t *testing.T, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.Exec(statement)
		require.NoError(t, err)
	}
}

func number(t *testing.T, db *sql.DB, query string) (n int) {
	t.Helper()
	require.NoError(t, db.QueryRow(query).Scan(&n))
	return n
}

// counter makes the table for increment, and returns a reader for it.
func counter(t *testing.T, db *sql.DB) func() int {
	execute(t, db, `CREATE TABLE counter (n INTEGER)`, `INSERT INTO counter VALUES (0)`)
	return func() int { return number(t, db, `SELECT n FROM counter`) }
}

func increment(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, `UPDATE counter SET n = n + 1`)
	return err
}

func upTo(n int) (texts []string) {
	for i := range n {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}

func tries(n int) bus.ClientOptions {
	return bus.ClientOptions{Retry: bus.Retry{Attempts: n, Min: time.Millisecond, Max: time.Millisecond}}
}
