// Package sqldb is what the durable stores keep in a user's SQLite or
// PostgreSQL database: the schema, the stored form of an event, the marks of
// Once, and idempotency keys. It imports no driver, and never asks for a
// connection while it has one, so a pool of one is enough.
package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// Dialect is a kind of database, and the name of its folder in [Migrations].
type Dialect string

// The dialects.
const (
	SQLite   Dialect = "sqlite"
	Postgres Dialect = "postgres"
)

// DB is a user's database that has the current schema.
type DB struct {
	Pool    *sql.DB
	Dialect Dialect

	identity string
}

// Open checks the database and brings its schema up to date. With
// manualSchema it changes nothing, and refuses a schema that is behind.
func Open(ctx context.Context, pool *sql.DB, manualSchema bool) (*DB, error) {
	if pool == nil {
		return nil, errors.New("the database is nil; open one with sql.Open")
	}
	if err := pool.PingContext(ctx); err != nil {
		return nil, fmt.Errorf("reaching the database: %w", err)
	}
	db := &DB{Pool: pool, Dialect: Postgres}
	var version string
	if notPostgres := pool.QueryRowContext(ctx, `SELECT current_setting('server_version')`).Scan(&version); notPostgres != nil {
		if err := pool.QueryRowContext(ctx, `SELECT sqlite_version()`).Scan(&version); err != nil {
			return nil, fmt.Errorf("the database answers neither as PostgreSQL (%w) nor as SQLite (%w)", notPostgres, err)
		}
		db.Dialect = SQLite
		if err := db.checkSQLite(ctx); err != nil {
			return nil, err
		}
	}
	if err := db.migrate(ctx, manualSchema); err != nil {
		return nil, err
	}
	if err := pool.QueryRowContext(ctx, db.identityQuery()).Scan(&db.identity); err != nil {
		return nil, fmt.Errorf("reading plugbus_schema: %w", err)
	}
	return db, nil
}

// checkSQLite refuses the settings under which several connections fail at random.
func (db *DB) checkSQLite(ctx context.Context) error {
	var file string
	var wait int
	err := db.Pool.QueryRowContext(ctx, `SELECT file, timeout FROM pragma_database_list, pragma_busy_timeout WHERE name = 'main'`).Scan(&file, &wait)
	switch {
	case err != nil:
		return fmt.Errorf("reading SQLite's settings: %w", err)
	case db.Pool.Stats().MaxOpenConnections == 1:
		return nil
	case file == "":
		return errors.New("this SQLite database has no file, so each connection sees its own; name a file, or call db.SetMaxOpenConns(1)")
	case wait == 0:
		return errors.New("SQLite has no busy timeout, so two writers at once would fail; call db.SetMaxOpenConns(1), or open it with ?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_txlock=immediate")
	}
	return nil
}
