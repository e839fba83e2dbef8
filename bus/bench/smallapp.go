package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
)

// smallStore is a store for a smallApp.
type smallStore struct {
	name   string
	engine func(context.Context) (*engine, error)
	open   func(context.Context, *sql.DB, *nats.Conn) (bus.Store, error)
}

func smallStores() []smallStore {
	inMemory := func(context.Context, *sql.DB, *nats.Conn) (bus.Store, error) { return bus.Store{}, nil }
	onSQL := func(ctx context.Context, db *sql.DB, _ *nats.Conn) (bus.Store, error) {
		return sqlstore.Open(ctx, db, sqlstore.Options{})
	}
	onJetStream := func(ctx context.Context, db *sql.DB, conn *nats.Conn) (bus.Store, error) {
		return natsstore.Open(ctx, conn, db, natsstore.Options{})
	}
	return []smallStore{
		{"Memory", startSQLite, inMemory}, {"SQLite", startSQLite, onSQL},
		{"PostgreSQL", startPostgres, onSQL}, {"JetStream, with SQLite", startSQLite, onJetStream},
	}
}

// use calls fn with a started bus on an empty store.
func (s smallStore) use(ctx context.Context, fn func(*smallApp) error) (err error) {
	e, err := s.engine(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	d, err := e.open(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.drop()) }()
	url, stop, err := startNATS()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()
	conn, err := nats.Connect(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	store, err := s.open(ctx, d.DB, conn)
	if err != nil {
		return err
	}
	b, err := bus.New(bus.Options{Store: store})
	if err != nil {
		return err
	}
	defer b.Stop(ctx) //nolint:errcheck // memory reports the pending timers as lost
	app := &smallApp{bus: b, db: d.DB}
	if err := app.start(ctx); err != nil {
		return err
	}
	return fn(app)
}

// smallApp has one client, which publishes and handles one topic.
type smallApp struct {
	bus       *bus.Bus
	db        *sql.DB
	publisher *bus.Publisher[order]
	handled   atomic.Int64
}

func (a *smallApp) start(ctx context.Context) error {
	topic := bus.NewTopic[order]("orders").KeyedBy(byShop)
	client, err := a.bus.NewClient("app", bus.ClientOptions{})
	if err != nil {
		return err
	}
	a.publisher, err = bus.NewPublisher(client, topic)
	if err != nil {
		return err
	}
	_, err = bus.Subscribe(ctx, client, topic, func(context.Context, bus.Event[order]) error {
		a.handled.Add(1)
		return nil
	})
	if err != nil {
		return err
	}
	return a.bus.Start(ctx)
}

// fill takes the step that many times, in large transactions.
func (a *smallApp) fill(ctx context.Context, times int, step func(ctx context.Context, n int) error) (err error) {
	const together = 1000
	for first := 0; first < times && err == nil; first += together {
		err = bus.Transact(ctx, a.db, func(ctx context.Context, _ *sql.Tx) (err error) {
			for n := first; n < min(first+together, times) && err == nil; n++ {
				err = step(ctx, n)
			}
			return err
		})
	}
	return err
}

// repeat has several goroutines take the step for that long, and returns the nanoseconds for each
// until all is handled. It fails unless each step has led to that many events.
func (a *smallApp) repeat(ctx context.Context, length time.Duration, step func(n int) error, eventsForEach int64) (float64, error) {
	var steps atomic.Int64
	var publishers errgroup.Group
	a.handled.Store(0)
	began := time.Now()
	for range durableShape().publishers {
		publishers.Go(func() (err error) {
			for more := true; more && err == nil; more = time.Since(began) < length {
				err = step(int(steps.Add(1)))
			}
			return err
		})
	}
	if err := errors.Join(publishers.Wait(), a.bus.Flush(ctx)); err != nil {
		return 0, err
	}
	if want := eventsForEach * steps.Load(); a.handled.Load() != want {
		return 0, fmt.Errorf("%d events were handled, not %d", a.handled.Load(), want)
	}
	return float64(time.Since(began)) / float64(steps.Load()), nil
}
