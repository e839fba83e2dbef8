package natsstore_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"flag"
	"io"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the slow tests wait for claims to run out
	goleak.VerifyTestMain(m)
}

const patience = 90 * time.Second

type note struct {
	Key  string `json:"key"`
	Text string `json:"text"`
}

type event = bus.Event[note]

var errBroken = errors.New("broken on purpose")

func topic(name string) bus.Topic[note] {
	return bus.NewTopic[note](name).KeyedBy(func(n note) string { return n.Key })
}

// process is a bus with its own connection, as one program would have.
type process struct {
	*testing.T
	*bus.Bus
	ctx      context.Context
	db       *sql.DB
	cable    *cable
	conn     *nats.Conn
	js       jetstream.JetStream
	log      testenv.Log
	producer *bus.Client
}

// newProcess gives the process a database of its own.
func newProcess(t *testing.T, url string, options natsstore.Options) *process {
	t.Helper()
	db := testenv.SQLite(t)
	db.SetMaxOpenConns(1)
	return processOn(t, url, db, options)
}

func processOn(t *testing.T, url string, db *sql.DB, options natsstore.Options) *process {
	t.Helper()
	p := &process{T: t, db: db, cable: &cable{}}
	p.conn = natstest.Connect(t, url, nats.SetCustomDialer(p.cable))
	var err error
	p.js, err = jetstream.New(p.conn)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	store, err := natsstore.Open(ctx, p.conn, db, options)
	require.NoError(t, err)
	p.run(ctx, store)
	return p
}

func (p *process) run(ctx context.Context, store bus.Store) {
	p.Helper()
	b, err := bus.New(bus.Options{Store: store, Logger: slog.New(slog.NewTextHandler(io.MultiWriter(p.Output(), &p.log), nil))})
	require.NoError(p, err)
	p.ctx, p.Bus = ctx, b
	p.Cleanup(p.stop)
	p.producer = p.client("producer", bus.ClientOptions{})
}

func (p *process) start() { p.Helper(); require.NoError(p, p.Start(p.ctx)) }
func (p *process) flush() { p.Helper(); require.NoError(p, p.Flush(p.ctx)) }
func (p *process) stop()  { p.Helper(); require.NoError(p, p.Stop(p.ctx)) }

func (p *process) client(name string, options bus.ClientOptions) *bus.Client {
	p.Helper()
	c, err := p.NewClient(name, options)
	require.NoError(p, err)
	return c
}

// handle adds the client "c".
func (p *process) handle(options bus.ClientOptions, handler func(context.Context, event) error, topics ...string) {
	p.Helper()
	p.handleAs("c", options, handler, topics...)
}

func (p *process) handleAs(client string, options bus.ClientOptions, handler func(context.Context, event) error, topics ...string) {
	p.Helper()
	c := p.client(client, options)
	for _, name := range topics {
		_, err := bus.Subscribe(p.ctx, c, topic(name), handler)
		require.NoError(p, err)
	}
}

// listen starts the bus with a client "c" that records the topics.
func (p *process) listen(topics ...string) *recorder {
	p.Helper()
	r := &recorder{}
	p.handle(bus.ClientOptions{}, r.record, topics...)
	p.start()
	return r
}

func (p *process) publisher(name string) *bus.Publisher[note] {
	p.Helper()
	publisher, err := bus.NewPublisher(p.producer, topic(name))
	require.NoError(p, err)
	return publisher
}

// publish sends the texts, all with one key.
func (p *process) publish(name string, texts ...string) {
	p.Helper()
	for _, text := range texts {
		require.NoError(p, p.publisher(name).Publish(p.ctx, note{"k", text}))
	}
}

// publishRound sends the number for each of many keys, every other one in a transaction.
func (p *process) publishRound(name string, keys, number int) {
	p.Helper()
	publisher := p.publisher(name)
	for key := range keys {
		send := func(ctx context.Context, _ *sql.Tx) error {
			return publisher.Publish(ctx, note{strconv.Itoa(key), strconv.Itoa(number)})
		}
		if (key+number)%2 == 0 {
			require.NoError(p, bus.Transact(p.ctx, p.db, send))
		} else {
			require.NoError(p, send(p.ctx, nil))
		}
	}
}

func (p *process) stats() bus.Stats {
	p.Helper()
	all, err := p.Stats(p.ctx)
	require.NoError(p, err)
	i := slices.IndexFunc(all, func(s bus.Stats) bool { return s.Client == "c" })
	require.NotEqual(p, -1, i)
	return all[i]
}

func (p *process) dead() []bus.DeadLetter {
	p.Helper()
	letters, err := p.DeadLetters(p.ctx, "c", bus.Page{})
	require.NoError(p, err)
	return letters
}

func (p *process) stream() jetstream.Stream {
	p.Helper()
	stream, err := p.js.Stream(p.ctx, "plugbus")
	require.NoError(p, err)
	return stream
}

func (p *process) until(what string, holds func() bool) {
	p.Helper()
	for !holds() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-p.ctx.Done():
			p.Fatalf("gave up waiting until %s", what)
		}
	}
}

// disconnect cuts the process off from NATS, until its cable is mended.
func (p *process) disconnect() {
	p.cable.cut.Store(true)
	require.NoError(p, p.conn.ForceReconnect())
	p.until("the connection is down", func() bool { return !p.conn.IsConnected() })
}

// cable is a process's way to the server, which a test can damage.
type cable struct {
	cut  atomic.Bool // no new connection gets through
	deaf atomic.Bool // what the server sends is lost
	mute atomic.Bool // what the process sends is lost
	trap atomic.Pointer[trap]
	tap  atomic.Pointer[func(sent []byte)] // sees each write first, and may delay it
}

func (c *cable) onWrite(tap func(sent []byte)) { c.tap.Store(&tap) }

// count counts how often the process sends the text from now on.
func (c *cable) count(text string) *atomic.Int64 {
	var n atomic.Int64
	c.onWrite(func(sent []byte) { n.Add(int64(bytes.Count(sent, []byte(text)))) })
	return &n
}

// trap is what happens just before the process first sends a certain text.
type trap struct {
	text   string
	spring func()
}

func (c *cable) before(text string, spring func()) { c.trap.Store(&trap{text, spring}) }

// mend undoes all damage, with a new connection.
func (p *process) mend() {
	p.disconnect()
	p.cable.deaf.Store(false)
	p.cable.mute.Store(false)
	p.cable.cut.Store(false)
	p.until("it is connected", p.conn.IsConnected)
}

func (c *cable) Dial(network, address string) (net.Conn, error) {
	if c.cut.Load() {
		return nil, errBroken
	}
	conn, err := net.Dial(network, address)
	if err != nil {
		return nil, err // nats.go closes whatever connection it gets, even with an error
	}
	return cableConn{conn, c}, nil
}

type cableConn struct {
	net.Conn
	cable *cable
}

func (c cableConn) Read(buffer []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(buffer); err != nil || !c.cable.deaf.Load() {
			return n, err
		}
	}
}

func (c cableConn) Write(data []byte) (int, error) {
	if t := c.cable.trap.Load(); t != nil && bytes.Contains(data, []byte(t.text)) {
		c.cable.trap.Store(nil)
		t.spring()
	}
	if tap := c.cable.tap.Load(); tap != nil {
		(*tap)(data)
	}
	if c.cable.mute.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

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

// requireRounds checks that each key has had each round of publishRound once, in order.
func (r *recorder) requireRounds(t *testing.T, keys, rounds int) {
	t.Helper()
	byKey := map[string][]string{}
	for _, e := range r.events() {
		byKey[e.Key] = append(byKey[e.Key], e.Payload.Text)
	}
	require.Len(t, byKey, keys)
	for key, texts := range byKey {
		require.Equal(t, numbers(rounds), texts, "key %s", key)
	}
}

func numbers(n int) (texts []string) {
	for i := range n {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}

// gate holds handlers until it is opened.
type gate struct {
	entered atomic.Int32
	opened  chan struct{}
	open    func()
}

func (p *process) gate() *gate {
	g := &gate{opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	p.Cleanup(g.open)
	return g
}

func (g *gate) wait() {
	g.entered.Add(1)
	<-g.opened
}

func (g *gate) reached() bool { return g.entered.Load() > 0 }

func attempts(n int) bus.ClientOptions {
	return bus.ClientOptions{Retry: bus.Retry{Attempts: n, Min: time.Millisecond, Max: time.Millisecond}}
}

// counter makes a table with one number, and returns a reader for it.
func (p *process) counter() func() int {
	_, err := p.db.ExecContext(p.ctx, "CREATE TABLE counter (n INTEGER NOT NULL); INSERT INTO counter VALUES (0)")
	require.NoError(p, err)
	return func() (n int) {
		require.NoError(p, p.db.QueryRowContext(p.ctx, "SELECT n FROM counter").Scan(&n))
		return n
	}
}

func increment(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, "UPDATE counter SET n = n + 1")
	return err
}
