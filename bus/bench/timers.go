package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
)

// timerStore is a column of the section.
type timerStore struct {
	name   string
	engine func(context.Context) (*engine, error)
	open   func(context.Context, *sql.DB, *nats.Conn) (bus.Store, error)
}

func timerStores() []timerStore {
	inMemory := func(context.Context, *sql.DB, *nats.Conn) (bus.Store, error) { return bus.Store{}, nil }
	onSQL := func(ctx context.Context, db *sql.DB, _ *nats.Conn) (bus.Store, error) {
		return sqlstore.Open(ctx, db, sqlstore.Options{})
	}
	onJetStream := func(ctx context.Context, db *sql.DB, conn *nats.Conn) (bus.Store, error) {
		return natsstore.Open(ctx, conn, db, natsstore.Options{})
	}
	return []timerStore{
		{"Memory", startSQLite, inMemory}, {"SQLite", startSQLite, onSQL},
		{"PostgreSQL", startPostgres, onSQL}, {"JetStream, with SQLite", startSQLite, onJetStream},
	}
}

// timerFigures is what one bus does with some number of timers pending. Events and timers are in nanoseconds for each.
type timerFigures struct {
	events, timers sample
	stats          float64 // milliseconds for a call that has to count
}

// pendingTimers measures a bus without timers, and then with a million.
func pendingTimers(ctx context.Context, r *run) (*table, error) {
	pending := r.count(1_000_000)
	t := newTable("None pending, and "+humanize.Comma(int64(pending)), "Events a second", "Their cost",
		"Timers set and cancelled a second", "Their cost", "Milliseconds for Stats")
	for _, store := range timerStores() {
		if !r.wantsPeer(store.name) {
			continue
		}
		var none, many timerFigures
		err := store.use(ctx, func(app *timerApp) (err error) {
			none, err = app.measure(ctx, r, 0)
			if err == nil {
				many, err = app.measure(ctx, r, pending)
			}
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", store.name, err)
		}
		t.add(store.name,
			fmt.Sprintf("%v and %v", none.events.perSecond(), many.events.perSecond()), atMost(many.events.over(none.events), flat, "×"),
			fmt.Sprintf("%v and %v", none.timers.perSecond(), many.timers.perSecond()), times(many.timers.over(none.timers)),
			number(none.stats)+" and "+number(many.stats))
	}
	return t, nil
}

// use calls fn with a started bus on an empty store.
func (s timerStore) use(ctx context.Context, fn func(*timerApp) error) (err error) {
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
	app := &timerApp{bus: b, db: d.DB}
	if err := app.start(ctx); err != nil {
		return err
	}
	return fn(app)
}

// timerApp has one topic for both its events and its timers.
type timerApp struct {
	bus       *bus.Bus
	db        *sql.DB
	publisher *bus.Publisher[order]
	handled   atomic.Int64
}

func (a *timerApp) start(ctx context.Context) error {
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

func (a *timerApp) setTimer(ctx context.Context, n int, suffix string) (name string, err error) {
	name = "order " + strconv.Itoa(n) + suffix
	return name, a.publisher.Publish(ctx, nthOrder(n), bus.Timer(name), bus.After(time.Hour+time.Duration(n)*time.Second))
}

// measure first sets that many timers.
func (a *timerApp) measure(ctx context.Context, r *run, pending int) (figures timerFigures, err error) {
	const together = 1000
	for first := 0; first < pending && err == nil; first += together {
		err = bus.Transact(ctx, a.db, func(ctx context.Context, _ *sql.Tx) (err error) {
			for n := first; n < min(first+together, pending) && err == nil; n++ {
				_, err = a.setTimer(ctx, n, "")
			}
			return err
		})
	}
	if err != nil {
		return figures, err
	}
	publish := func(n int) error { return a.publisher.Publish(ctx, nthOrder(n)) }
	setAndCancel := func(n int) error {
		name, err := a.setTimer(ctx, n*7919%1_000_000, " again") // all over the indexes
		return errors.Join(err, a.publisher.Cancel(ctx, name))
	}
	took, err := r.inTurns(
		trial{"events", func() (float64, error) { return a.repeat(ctx, r.duration(durableTurn), publish, 1) }},
		trial{"timers", func() (float64, error) { return a.repeat(ctx, r.duration(durableTurn), setAndCancel, 0) }})
	if err != nil {
		return figures, err
	}

	began := time.Now()
	stats, err := a.bus.Stats(ctx)
	if err == nil && stats[0].Timers != pending {
		err = fmt.Errorf("%d timers are pending, not %d", stats[0].Timers, pending)
	}
	return timerFigures{events: took["events"], timers: took["timers"], stats: milliseconds(time.Since(began))}, err
}

// repeat has several goroutines take the step for that long, and returns the nanoseconds for each
// until all is handled. It fails unless each step has led to that many events.
func (a *timerApp) repeat(ctx context.Context, length time.Duration, step func(n int) error, eventsForEach int64) (float64, error) {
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
