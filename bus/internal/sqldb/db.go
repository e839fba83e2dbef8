// Package sqldb is what the durable stores keep in a user's SQLite or
// PostgreSQL database: the schema, the stored form of an event, the marks of
// Once, and idempotency keys. It imports no driver, and never waits for a
// connection while it has one, so a pool of one is enough.
//
// The pool is the user's, so no statement may rely on a connection's state or
// leave any behind. Tables are named with their schema, and locks and settings
// end with their transaction.
package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// Dialect is a kind of database, and the name of its folder in [Migrations].
type Dialect string

// The dialects.
const (
	SQLite   Dialect = "sqlite"
	Postgres Dialect = "postgres"
)

// Options are those that both durable stores have.
type Options struct {
	Schema       string
	ManualSchema bool
}

// DB is a user's database that has the current schema.
type DB struct {
	Pool    *sql.DB
	Dialect Dialect

	manualSchema bool
	schema       string // where the tables are, on PostgreSQL
	tablePrefix  string // what "plugbus_" becomes in a statement, on PostgreSQL
	warnings     []string
	log          *slog.Logger // set by Attach
	warnOfRows   sync.Once

	instance   atomic.Pointer[instance]
	file       atomic.Pointer[sqliteFile] // nil unless the database is a file that can be watched
	readOnlyAt atomic.Pointer[time.Time]  // when a pooled connection last proved read-only
}

// Open checks the database and brings its schema up to date. With
// ManualSchema it changes nothing, and refuses a schema that is behind.
func Open(ctx context.Context, pool *sql.DB, options Options) (*DB, error) {
	if pool == nil {
		return nil, errors.New("the database is nil; open one with sql.Open")
	}
	if err := pool.PingContext(ctx); err != nil {
		return nil, fmt.Errorf("reaching the database: %w", err)
	}
	dialect, err := dialectOf(ctx, pool)
	if err != nil {
		return nil, err
	}
	db := &DB{Pool: pool, Dialect: dialect, manualSchema: options.ManualSchema}
	if dialect == SQLite {
		err = db.openSQLite(ctx, options)
	} else {
		err = db.openPostgres(ctx, options)
	}
	if err != nil {
		return nil, err
	}
	if err := db.migrate(ctx); err != nil {
		return nil, err
	}
	if err := db.loadInstance(ctx); err != nil {
		return nil, err
	}
	return db, nil
}

func dialectOf(ctx context.Context, pool *sql.DB) (Dialect, error) {
	var version string
	notPostgres := pool.QueryRowContext(ctx, `SELECT current_setting('server_version')`).Scan(&version)
	if notPostgres == nil {
		return Postgres, nil
	}
	if err := pool.QueryRowContext(ctx, `SELECT sqlite_version()`).Scan(&version); err != nil {
		return "", fmt.Errorf("the database answers neither as PostgreSQL (%w) nor as SQLite (%w)", withRemedy(notPostgres), err)
	}
	return SQLite, nil
}

// Attach sets the bus's logger, and logs the unsafe settings that Open found.
func (db *DB) Attach(log *slog.Logger) {
	db.log = log
	for _, warning := range db.warnings {
		log.Warn(warning)
	}
}
