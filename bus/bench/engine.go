package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/plugbus/plugbus/internal/shop/database"
	"github.com/plugbus/plugbus/internal/testenv"
)

// durableShape is the work of every durable store.
func durableShape() shape { return shape{publishers: 8, topics: 1, subscribers: 3} }

// durableTurn is how long each durable system works in a round.
const durableTurn = 1200 * time.Millisecond

// engine makes throwaway databases that wait for the disk at each commit.
type engine struct {
	version string
	// create returns the location of an empty database, as the shop's --db takes it.
	create func(context.Context) (location string, drop func() error, err error)
	close  func() error
}

func startPostgres(ctx context.Context) (*engine, error) {
	cluster, err := testenv.StartCluster(true)
	if err != nil {
		return nil, err
	}
	admin, closeAdmin, err := database.Open(ctx, cluster.URL())
	if err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	e := &engine{close: func() error { return errors.Join(closeAdmin(), cluster.Close()) }}
	e.create = func(ctx context.Context) (string, func() error, error) {
		name := "bench_" + strings.ToLower(rand.Text())
		_, err := admin.ExecContext(ctx, "CREATE DATABASE "+name)
		// Dropping forces a checkpoint, so no system inherits the dirty pages of the one before.
		return cluster.URL() + "&dbname=" + name, func() error {
			_, err := admin.Exec("DROP DATABASE " + name + " WITH (FORCE)")
			return err
		}, err
	}
	const describe = `SELECT format('PostgreSQL %s, fsync %s, synchronous_commit %s',
		split_part(current_setting('server_version'), ' ', 1), current_setting('fsync'), current_setting('synchronous_commit'))`
	if err := admin.QueryRowContext(ctx, describe).Scan(&e.version); err != nil {
		return nil, errors.Join(err, e.close())
	}
	return e, nil
}

func startSQLite(ctx context.Context) (*engine, error) {
	e := &engine{close: func() error { return nil }, create: func(context.Context) (string, func() error, error) {
		dir, err := os.MkdirTemp("", "plugbus-bench-")
		return filepath.Join(dir, "bench.db"), func() error { return os.RemoveAll(dir) }, err
	}}
	d, err := e.open(ctx)
	if err != nil {
		return nil, err
	}
	const describe = `SELECT format('SQLite %s, journal_mode %s, synchronous %s', sqlite_version(), journal_mode,
		iif(synchronous = 2, 'FULL', synchronous)) FROM pragma_journal_mode, pragma_synchronous`
	return e, errors.Join(d.QueryRowContext(ctx, describe).Scan(&e.version), d.drop())
}

// scratch is an open throwaway database.
type scratch struct {
	*sql.DB
	location string
	drop     func() error
}

// pgxPool opens a second pool of the same size, for a peer that does without database/sql.
func (d scratch) pgxPool(ctx context.Context) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(d.location)
	if err != nil {
		return nil, err
	}
	config.MaxConns = int32(d.Stats().MaxOpenConnections)
	return pgxpool.NewWithConfig(ctx, config)
}

// open makes a database, and connects to it as the shop would.
func (e *engine) open(ctx context.Context) (scratch, error) {
	location, drop, err := e.create(ctx)
	if err != nil {
		return scratch{}, err
	}
	db, closeDB, err := database.Open(ctx, location)
	if err != nil {
		return scratch{}, errors.Join(err, drop())
	}
	return scratch{db, location, func() error { return errors.Join(closeDB(), drop()) }}, nil
}

// onDatabase opens a system that keeps its events in a database.
type onDatabase func(context.Context, scratch, shape, []handler) (system, error)

// peer gives the system an empty database each time it is opened.
func (e *engine) peer(name string, open onDatabase) peer {
	return peer{name: name, open: func(ctx context.Context, s shape, handlers []handler) (system, error) {
		d, err := e.open(ctx)
		if err != nil {
			return system{}, err
		}
		sys, err := open(ctx, d, s, handlers)
		if err != nil {
			return system{}, errors.Join(err, d.drop())
		}
		return sys.onClose(d.drop), nil
	}}
}
