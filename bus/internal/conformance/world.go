package conformance

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// patience is how long a case waits for what should happen at once.
const patience = time.Minute

type note struct {
	Key  string `json:"key"`
	Text string `json:"text"`
}

type (
	event   = bus.Event[note]
	handler = func(context.Context, event) error
)

var errBroken = errors.New("broken on purpose")

func topic(name string) bus.Topic[note] {
	return bus.NewTopic[note](name).KeyedBy(func(n note) string { return n.Key })
}

// attempts is a policy with that many attempts, and hardly a wait between them.
func attempts(n int) bus.ClientOptions {
	return bus.ClientOptions{Retry: bus.Retry{Attempts: n, Min: time.Millisecond, Max: time.Millisecond}}
}

// world is one case's backend and its current bus, on which "producer" publishes.
type world struct {
	*testing.T
	Backend
	durable  bool
	ctx      context.Context
	bus      *bus.Bus
	fake     *fakeRunner // nil on a real store
	producer *bus.Client
	log      *testenv.Log // of all the case's buses
}

func newWorld(t *testing.T, subject Subject) *world {
	w := &world{T: t, Backend: subject.New(t), durable: subject.Durable, log: new(testenv.Log)}
	var cancel context.CancelFunc
	w.ctx, cancel = context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	w.open()
	return w
}

func (w *world) open() {
	w.Helper()
	log := io.MultiWriter(w.Output(), w.log)
	if w.OpenFake != nil {
		w.fake = &fakeRunner{Fake: w.OpenFake(w.T, log), created: time.Now()}
		w.bus = w.fake.Bus()
		w.Cleanup(w.fake.flusher.Wait) // runs after the Stop below, which ends the flusher
	} else {
		var err error
		w.bus, err = bus.New(bus.Options{Store: w.Open(w.T), Logger: slog.New(slog.NewTextHandler(log, nil))})
		require.NoError(w, err)
	}
	b := w.bus
	w.Cleanup(func() { _ = b.Stop(w.ctx) }) // cases about Stop check its result themselves
	w.producer = w.client("producer", bus.ClientOptions{})
}

// reopen stops the bus and makes the next, which has not started and has no subscribers.
func (w *world) reopen() {
	w.Helper()
	require.NoError(w, w.bus.Stop(w.ctx))
	w.open()
}

// anotherProcess returns a world with a second bus on the same data.
func (w *world) anotherProcess() *world {
	other := *w
	other.open()
	return &other
}

func (w *world) start() {
	w.Helper()
	require.NoError(w, w.bus.Start(w.ctx))
	if w.fake != nil {
		w.fake.flushInBackground(w.ctx)
	}
}

// usesJSON reports whether payloads travel as JSON, and not as Go values.
func (w *world) usesJSON() bool { return w.durable || w.fake != nil }

func (w *world) flush() {
	w.Helper()
	require.NoError(w, w.bus.Flush(w.ctx))
}

func (w *world) client(name string, options bus.ClientOptions) *bus.Client {
	w.Helper()
	c, err := w.bus.NewClient(name, options)
	require.NoError(w, err)
	return c
}

func (w *world) subscribe(c *bus.Client, name string, h handler, options ...bus.SubscribeOption) *bus.Subscription {
	w.Helper()
	s, err := bus.Subscribe(w.ctx, c, topic(name), h, options...)
	require.NoError(w, err)
	return s
}

// handle adds a client with one subscription.
func (w *world) handle(client string, options bus.ClientOptions, name string, h handler) {
	w.Helper()
	w.subscribe(w.client(client, options), name, h)
}

// listen adds a client that records the topics' events.
func (w *world) listen(client string, names ...string) *recorder {
	w.Helper()
	c, r := w.client(client, bus.ClientOptions{}), &recorder{}
	for _, name := range names {
		w.subscribe(c, name, r.record)
	}
	return r
}

func (w *world) publisher(name string) *bus.Publisher[note] {
	w.Helper()
	p, err := bus.NewPublisher(w.producer, topic(name))
	require.NoError(w, err)
	return p
}

// publish sends the texts, all with one key.
func (w *world) publish(name string, texts ...string) {
	w.Helper()
	p := w.publisher(name)
	for _, text := range texts {
		require.NoError(w, p.Publish(w.ctx, said(text)))
	}
}

func said(text string) note { return note{Key: "k", Text: text} }

func (w *world) stats(client string) bus.Stats {
	w.Helper()
	all, err := w.bus.Stats(w.ctx)
	require.NoError(w, err)
	i := slices.IndexFunc(all, func(s bus.Stats) bool { return s.Client == client })
	require.NotEqual(w, -1, i, "no stats for %q", client)
	return all[i]
}

func (w *world) dead(client string) []bus.DeadLetter {
	w.Helper()
	letters, err := w.bus.DeadLetters(w.ctx, client, bus.Page{})
	require.NoError(w, err)
	return letters
}

func (w *world) redriveAll(client string, want int) {
	w.Helper()
	n, err := w.bus.RedriveAll(w.ctx, client)
	require.NoError(w, err)
	require.Equal(w, want, n)
}

// until waits for a condition. Real stores have no way to announce most of them.
func (w *world) until(what string, holds func() bool) {
	w.Helper()
	for !holds() {
		select {
		case <-time.After(5 * time.Millisecond):
		case <-w.ctx.Done():
			w.Fatalf("gave up waiting until %s", what)
		}
	}
}

// soon is a context for calls that are expected to run out of time.
func (w *world) soon() context.Context {
	ctx, cancel := context.WithTimeout(w.ctx, 100*time.Millisecond)
	w.Cleanup(cancel)
	return ctx
}

// counter makes a table with one number, and returns a reader for it.
func (w *world) counter() func() int {
	w.Helper()
	for _, statement := range []string{"CREATE TABLE counter (n INTEGER NOT NULL)", "INSERT INTO counter VALUES (0)"} {
		_, err := w.DB.ExecContext(w.ctx, statement)
		require.NoError(w, err)
	}
	return func() (n int) {
		require.NoError(w, w.DB.QueryRowContext(w.ctx, "SELECT n FROM counter").Scan(&n))
		return n
	}
}

func increment(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, "UPDATE counter SET n = n + 1")
	return err
}

func receive[T any](w *world, c <-chan T) T {
	w.Helper()
	select {
	case value := <-c:
		return value
	case <-w.ctx.Done():
		w.Fatal("gave up waiting for a handler")
		panic("unreachable")
	}
}

// recorder is a handler that keeps its events.
type recorder struct {
	mu   sync.Mutex
	seen []event
}

func (r *recorder) record(_ context.Context, e event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = append(r.seen, e)
	return nil
}

func (r *recorder) events() []event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.seen)
}

func (r *recorder) texts() (texts []string) {
	for _, e := range r.events() {
		texts = append(texts, e.Payload.Text)
	}
	return texts
}

// gate is a recorder whose calls wait until it is opened.
type gate struct {
	recorder
	entered chan struct{} // closed by the first call
	opened  chan struct{}
	open    func()
	wait    func()
}

func (w *world) gate() *gate {
	g := &gate{entered: make(chan struct{}), opened: make(chan struct{})}
	enter := sync.OnceFunc(func() { close(g.entered) })
	g.open = sync.OnceFunc(func() { close(g.opened) })
	g.wait = func() { enter(); <-g.opened }
	w.Cleanup(g.open)
	return g
}

func (g *gate) handle(ctx context.Context, e event) error {
	g.wait()
	return g.record(ctx, e)
}
