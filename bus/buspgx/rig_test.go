package buspgx_test

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buspgx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the slow tests wait for leases and timeouts
	m.Run()
}

var (
	errBroken = errors.New("broken on purpose")

	booked    = bus.NewTopic[string]("booked")
	requested = bus.NewTopic[string]("requested")

	durableStores = []string{"PostgreSQL", "JetStream"}
	allStores     = append([]string{"Memory", "Fake"}, durableStores...)
)

type work = func(context.Context, pgx.Tx) error

// transactFunc is buspgx.Transact, or what stands in for it.
type transactFunc = func(context.Context, *pgxpool.Pool, work) error

type beginner interface {
	Begin(context.Context) (pgx.Tx, error)
}

var joined transactFunc = joinedOn

// joinedOn is the glue around pgx.BeginFunc.
func joinedOn[DB beginner](ctx context.Context, db DB, fn work) error {
	return buspgx.Join(ctx, func(ctx context.Context, within buspgx.Within) error {
		return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			return within(tx, func() error { return fn(ctx, tx) })
		})
	})
}

// app is a started bus beside a table, bookings, whose rows go with the events of the topic booked.
type app struct {
	*testing.T
	ctx    context.Context
	pool   *pgxpool.Pool
	db     *sql.DB // on that pool
	bus    *bus.Bus
	log    testenv.Log
	booked *bus.Publisher[string]

	mu    sync.Mutex
	heard []string
}

func openPool(t *testing.T, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func newApp(t *testing.T, store, url string) *app {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	a := &app{T: t, ctx: ctx, pool: openPool(t, url)}
	a.db = stdlib.OpenDBFromPool(a.pool)
	t.Cleanup(func() { _ = a.db.Close() })
	a.exec(`CREATE TABLE bookings (n serial, text text UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	a.bus = a.openBus(store)

	client, err := a.bus.NewClient("bookings", bus.ClientOptions{})
	require.NoError(t, err)
	a.booked, err = bus.NewPublisher(client, booked)
	require.NoError(t, err)
	_, err = bus.Subscribe(ctx, client, booked, func(_ context.Context, e bus.Event[string]) error {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.heard = append(a.heard, e.Payload)
		return nil
	})
	require.NoError(t, err)
	require.NoError(t, a.bus.Start(ctx))
	return a
}

func (a *app) openBus(kind string) *bus.Bus {
	var store bus.Store
	var err error
	switch kind {
	case "Fake":
		return bustest.New(a.T).Bus()
	case "PostgreSQL":
		store, err = sqlstore.Open(a.ctx, a.db, sqlstore.Options{})
	case "JetStream":
		conn := natstest.Connect(a.T, natstest.New(a.T).URL())
		store, err = natsstore.Open(a.ctx, conn, a.db, natsstore.Options{Partitions: 2})
	}
	require.NoError(a, err)
	b, err := bus.New(bus.Options{Store: store, Logger: slog.New(slog.NewTextHandler(&a.log, nil))})
	require.NoError(a, err)
	a.Cleanup(func() { require.NoError(a, b.Stop(a.ctx)) })
	return b
}

func onStores(t *testing.T, stores []string, test func(*app)) {
	t.Parallel()
	for _, store := range stores {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			test(newApp(t, store, testenv.PostgresURL(t)))
		})
	}
}

// bothWays runs the test with Transact and with Join.
func bothWays(t *testing.T, stores []string, test func(*app, transactFunc)) {
	t.Parallel()
	for name, transact := range map[string]transactFunc{"Transact": buspgx.Transact, "Join": joined} {
		t.Run(name, func(t *testing.T) { onStores(t, stores, func(a *app) { test(a, transact) }) })
	}
}

func (a *app) exec(statements string) {
	a.Helper()
	_, err := a.pool.Exec(a.ctx, statements)
	require.NoError(a, err)
}

// book returns work that writes a row and an event, and then returns the result.
func (a *app) book(text string, result error) work {
	return func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO bookings (text) VALUES ($1)`, text)
		return errors.Join(err, a.booked.Publish(ctx, text), result)
	}
}

func (a *app) rows() []string {
	a.Helper()
	rows, _ := a.pool.Query(a.ctx, `SELECT text FROM bookings ORDER BY n`) // CollectRows returns its error
	texts, err := pgx.AppendRows([]string(nil), rows, pgx.RowTo[string])
	require.NoError(a, err)
	return texts
}

func (a *app) events() []string {
	a.Helper()
	require.NoError(a, a.bus.Flush(a.ctx))
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.heard)
}

// holds checks that exactly these bookings have both their row and their event.
func (a *app) holds(texts ...string) {
	a.Helper()
	require.Equal(a, texts, a.events())
	require.Equal(a, texts, a.rows())
}

// handleOne gives the handler one event, with up to that many attempts, and waits until it is handled or dead.
func (a *app) handleOne(attempts int, handler func(context.Context, bus.Event[string]) error) bus.Stats {
	a.Helper()
	client, err := a.bus.NewClient("worker", bus.ClientOptions{Retry: bus.Retry{Attempts: attempts, Min: time.Millisecond}})
	require.NoError(a, err)
	_, err = bus.Subscribe(a.ctx, client, requested, handler)
	require.NoError(a, err)
	publisher, err := bus.NewPublisher(client, requested)
	require.NoError(a, err)
	require.NoError(a, publisher.Publish(a.ctx, "x"))
	require.NoError(a, a.bus.Flush(a.ctx))
	stats, err := a.bus.Stats(a.ctx)
	require.NoError(a, err)
	return stats[len(stats)-1]
}

func (a *app) until(what string, holds func() bool) {
	a.Helper()
	for !holds() {
		require.NoError(a, a.ctx.Err(), "gave up waiting until %s", what)
		time.Sleep(5 * time.Millisecond)
	}
}
