//go:build unix

package conformance_test

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

const (
	patience = 3 * time.Minute
	// maxCrashes is when a test takes a crash loop to be endless.
	maxCrashes = 7
)

// storeKind makes empty stores.
type storeKind struct {
	name     string
	takeover time.Duration // by when a running process has noticed another's crash
	create   func(*testing.T) address
}

var (
	sqlite = storeKind{"SQLite", 5 * time.Second, sqliteFile}

	postgres = storeKind{"PostgreSQL", 12 * time.Second, func(t *testing.T) address {
		return address{Driver: "pgx", Source: testenv.PostgresURL(t)}
	}}

	jetStream = storeKind{"JetStream", 12 * time.Second, func(t *testing.T) address {
		a := sqliteFile(t)
		a.NATS = natstest.New(t).URL()
		return a
	}}
)

func sqliteFile(t *testing.T) address {
	const options = "?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)&_txlock=immediate"
	return address{Driver: "sqlite", Source: filepath.Join(t.TempDir(), "test.db") + options}
}

// supervisor runs one child at a time on a store.
type supervisor struct {
	*testing.T
	ctx    context.Context
	kind   storeKind
	store  address
	groups grouping    // how its children subscribe
	output testenv.Log // of all its children
}

func on(t *testing.T, kinds []storeKind, test func(*supervisor)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			t.Cleanup(cancel)
			s := &supervisor{T: t, ctx: ctx, kind: kind, store: kind.create(t)}
			t.Cleanup(func() {
				if t.Failed() {
					t.Log(s.output.String())
				}
			})
			test(s)
		})
	}
}

func (s *supervisor) start(with settings) *exec.Cmd {
	s.Helper()
	with.Store, with.Groups = s.store, s.groups
	text, err := json.Marshal(with)
	require.NoError(s, err)
	self, err := os.Executable()
	require.NoError(s, err)
	child := exec.CommandContext(s.ctx, self)
	child.Env = append(os.Environ(), childVariable+"="+string(text), "GOTRACEBACK=none")
	child.Stdout, child.Stderr = &s.output, &s.output
	_, err = child.StdinPipe()
	require.NoError(s, err)
	require.NoError(s, child.Start())
	s.Cleanup(func() {
		_ = child.Process.Kill() // both fail if it has ended already
		_ = child.Wait()
	})
	return child
}

// crashes runs a child to its end, and reports whether that was a job's panic.
func (s *supervisor) crashes(publish ...job) bool {
	s.Helper()
	before := s.output.Count(panicText)
	err := s.start(settings{Publish: publish}).Wait()
	if s.output.Count(panicText) > before {
		return true
	}
	require.NoError(s, err)
	return false
}

// restartUntilDone starts children until one has emptied the queues, and returns how many crashed.
func (s *supervisor) restartUntilDone(publish ...job) (crashes int) {
	s.Helper()
	for s.crashes(publish...) {
		publish = nil
		crashes++
		require.Less(s, crashes, maxCrashes, "the crash loop does not end")
	}
	return crashes
}

// terminateDuring starts a child whose handlers hang, and sends it SIGTERM once billing has begun the job.
func (s *supervisor) terminateDuring(name string, with settings) *exec.Cmd {
	s.Helper()
	line := began("billing", name)
	before := s.output.Count(line)
	with.Hang = true
	child := s.start(with)
	require.Eventually(s, func() bool { return s.output.Count(line) > before }, patience, 10*time.Millisecond, "never saw: %s", line)
	require.NoError(s, child.Process.Signal(syscall.SIGTERM))
	return child
}

// awaitNoMark waits until the store has no crash mark on an event of billing. No call of the bus tells that.
func (s *supervisor) awaitNoMark(within time.Duration) {
	s.Helper()
	isMarked := s.queueHasMark
	if s.store.NATS != "" {
		isMarked = s.recordHasMark
	}
	for began := time.Now(); isMarked(); time.Sleep(100 * time.Millisecond) {
		require.Less(s, time.Since(began), within, "the mark stays")
	}
}

func (s *supervisor) queueHasMark() bool {
	db := s.database()
	defer db.Close() // the tests share one PostgreSQL server
	var marks int
	require.NoError(s, db.QueryRowContext(s.ctx, "SELECT count(*) FROM plugbus_queue WHERE retry_at < 0").Scan(&marks))
	return marks > 0
}

func (s *supervisor) recordHasMark() bool {
	conn, err := nats.Connect(s.store.NATS)
	require.NoError(s, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	require.NoError(s, err)
	clients, err := js.Stream(s.ctx, "plugbus_clients")
	require.NoError(s, err)
	record, err := clients.GetLastMsgForSubject(s.ctx, "plugbus.client.billing")
	require.NoError(s, err)
	return bytes.Contains(record.Data, []byte(`"mark":`))
}

func (s *supervisor) database() *sql.DB {
	db, err := sql.Open(s.store.Driver, s.store.Source)
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, db.Close()) })
	return db
}

// withBus calls use with a bus of the test's own process, which is never started.
func (s *supervisor) withBus(use func(*bus.Bus)) {
	s.Helper()
	b, disconnect, err := s.store.open(s.ctx, &s.output)
	require.NoError(s, err)
	defer disconnect()
	defer func() { require.NoError(s, b.Stop(s.ctx)) }()
	use(b)
}

// requireDead checks that the module's dead letters are those jobs, and that each blames crashes.
func (s *supervisor) requireDead(module string, want ...string) {
	s.Helper()
	var names []string
	s.withBus(func(b *bus.Bus) {
		letters, err := b.DeadLetters(s.ctx, module, bus.Page{})
		require.NoError(s, err)
		for _, letter := range letters {
			var j job
			require.NoError(s, json.Unmarshal(letter.Payload, &j))
			require.Contains(s, letter.Error, "crashed or was killed three times")
			names = append(names, j.Name)
		}
	})
	require.Equal(s, want, names, "the dead letters of %s", module)
}

func (s *supervisor) requireHandled(module string, names ...string) {
	s.Helper()
	for _, name := range names {
		require.NotZero(s, s.output.Count(ended(module, name)), "%s never handled %q", module, name)
	}
}
