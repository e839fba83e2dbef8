package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// moduleStore is a durable store that apps of both sizes run on.
type moduleStore struct {
	name      string
	start     func(context.Context) (*engine, error)
	driver    string
	options   string // what follows a database's location in the driver's source
	jetStream bool   // the database then holds only the outbox and the inbox
}

func moduleStores() []moduleStore {
	const sqliteOptions = "?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate"
	return []moduleStore{
		{name: "SQLite", start: startSQLite, driver: "sqlite", options: sqliteOptions},
		{name: "PostgreSQL", start: startPostgres, driver: "pgx"},
		{name: "JetStream", start: startSQLite, driver: "sqlite", options: sqliteOptions, jetStream: true},
	}
}

// twoStarts is a round: an app starts on an empty store and stops, and then starts again and works.
type twoStarts struct{ first, again appFigures }

// storeRounds is all that was measured on one store.
type storeRounds struct {
	store        moduleStore
	version      string
	small, large []twoStarts
}

// manyModules compares an app with one of ten times the modules and topics, on each durable store.
func manyModules(ctx context.Context, r *run) (*table, error) {
	// Four seconds span the slowest thing that an idle store repeats: a pull from JetStream.
	small := appPlan{Modules: 3 * r.count(10), Topics: 10 * r.count(10), Idle: r.duration(4 * time.Second), Events: r.count(3 * eventsASecond)}
	large := small
	large.Modules *= 10
	large.Topics *= 10

	var measured []storeRounds
	for _, s := range moduleStores() {
		if !r.wantsPeer(s.name) {
			continue
		}
		rounds, err := s.measure(ctx, r, small, large)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
		measured = append(measured, rounds)
	}
	return moduleTables(measured, small.Modules, large.Modules), nil
}

// measure runs the two apps in turns.
func (s moduleStore) measure(ctx context.Context, r *run, small, large appPlan) (m storeRounds, err error) {
	e, err := s.start(ctx)
	if err != nil {
		return m, err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	m = storeRounds{store: s, version: e.version}
	if s.jetStream {
		m.version = natsVersion()
	}
	for range r.rounds {
		few, err := s.startTwice(ctx, e, small)
		if err != nil {
			return m, fmt.Errorf("%d modules: %w", small.Modules, err)
		}
		many, err := s.startTwice(ctx, e, large)
		if err != nil {
			return m, fmt.Errorf("%d modules: %w", large.Modules, err)
		}
		m.small = append(m.small, few)
		m.large = append(m.large, many)
	}
	return m, nil
}

// startTwice runs one round on an empty store.
func (s moduleStore) startTwice(ctx context.Context, e *engine, plan appPlan) (round twoStarts, err error) {
	location, drop, err := e.create(ctx)
	if err != nil {
		return round, err
	}
	defer func() { err = errors.Join(err, drop()) }()
	plan.Store = appStore{Driver: s.driver, Source: location + s.options}
	if s.jetStream {
		var stop func() error
		plan.Store.NATS, stop, err = startNATS()
		if err != nil {
			return round, err
		}
		defer func() { err = errors.Join(err, stop()) }()
	}

	onlyStart := plan
	onlyStart.Events = 0
	round.first, err = onlyStart.inOwnProcess(ctx)
	if err != nil {
		return round, err
	}
	round.again, err = plan.inOwnProcess(ctx)
	return round, err
}
