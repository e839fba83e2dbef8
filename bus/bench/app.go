package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
)

// appStore says where an app keeps its events.
type appStore struct {
	Driver, Source string // as for sql.Open
	NATS           string // a server's URL, or empty if the database is the store
}

// app is a bus of many modules on a durable store, with counters on its connections.
type app struct {
	db      *sql.DB
	counter *sqlCounter
	nats    *nats.Conn // nil unless the store is JetStream
	bus     *bus.Bus
	// to has, for each module, a publisher whose events only that module gets.
	to []*bus.Publisher[placed]
}

// start runs a module for each handler. Call stop even if it fails.
func (a *app) start(ctx context.Context, where appStore, topics int, handlers []handler) error {
	store, err := a.openStore(ctx, where)
	if err != nil {
		return err
	}
	a.bus, err = bus.New(bus.Options{Store: store})
	if err != nil {
		return err
	}
	a.to, err = registerModules(a.bus, topics, handlers)
	if err != nil {
		return err
	}
	return a.bus.Start(ctx)
}

func (a *app) openStore(ctx context.Context, where appStore) (store bus.Store, err error) {
	a.db, a.counter, err = openCounted(where.Driver, where.Source)
	if err != nil {
		return bus.Store{}, err
	}
	if where.NATS == "" {
		return sqlstore.Open(ctx, a.db, sqlstore.Options{})
	}
	a.nats, err = nats.Connect(where.NATS)
	if err != nil {
		return bus.Store{}, err
	}
	return natsstore.Open(ctx, a.nats, a.db, natsstore.Options{})
}

func (a *app) stop(ctx context.Context) (err error) {
	if a.bus != nil {
		err = a.bus.Stop(ctx)
	}
	if a.nats != nil {
		a.nats.Close()
	}
	if a.db != nil {
		err = errors.Join(err, a.db.Close())
	}
	return err
}

// The items that tell the two kinds of event apart.
const (
	greeting = "greeting"
	trickled = "trickled"
)

// greetAll sends each module one event. They share a commit, so that a start does not wait for the disk once for each.
func (a *app) greetAll(ctx context.Context) error {
	return bus.Transact(ctx, a.db, func(ctx context.Context, _ *sql.Tx) error {
		for module, publisher := range a.to {
			if err := publisher.Publish(ctx, placed{"shop-0", greeting, serial(module, 0, 0)}); err != nil {
				return err
			}
		}
		return nil
	})
}

// eventsASecond is the pace of trickle.
const eventsASecond = 20

// trickle sends events to the first module, one at a time.
func (a *app) trickle(ctx context.Context, events int) error {
	ticker := time.NewTicker(time.Second / eventsASecond)
	defer ticker.Stop()
	for n := range events {
		if err := a.to[0].Publish(ctx, placed{"shop-0", trickled, serial(0, 0, n)}); err != nil {
			return err
		}
		<-ticker.C
	}
	return nil
}

// usage is what an app has used, in all or in each second.
type usage struct {
	Statements, Transactions float64
	Connections              float64 // newly opened, to the database
	Requests                 float64 // messages sent to the NATS server
	CPU                      float64 // milliseconds
}

func (a *app) used() (usage, error) {
	counts := a.counter.read()
	cpu, err := cpuTime()
	total := usage{
		Statements:   float64(counts.statements),
		Transactions: float64(counts.transactions),
		Connections:  float64(counts.opened),
		CPU:          1000 * cpu.Seconds(),
	}
	if a.nats != nil {
		total.Requests = float64(a.nats.Stats().OutMsgs)
	}
	return total, err
}

// usedDuring returns what the app uses in each second while work runs, and how many seconds that takes.
func (a *app) usedDuring(work func() error) (rate usage, seconds float64, err error) {
	before, err := a.used()
	if err != nil {
		return usage{}, 0, err
	}
	began := time.Now()
	if err := work(); err != nil {
		return usage{}, 0, err
	}
	seconds = time.Since(began).Seconds()
	after, err := a.used()
	return usage{
		Statements:   (after.Statements - before.Statements) / seconds,
		Transactions: (after.Transactions - before.Transactions) / seconds,
		Connections:  (after.Connections - before.Connections) / seconds,
		Requests:     (after.Requests - before.Requests) / seconds,
		CPU:          (after.CPU - before.CPU) / seconds,
	}, seconds, err
}
