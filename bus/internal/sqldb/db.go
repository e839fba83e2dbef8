// Package sqldb holds all the SQL of the durable stores, and runs it on the
// user's database. Each statement is a named [Query] in the folder queries, and
// a [Session] runs it. The package also has the schema, the stored form of an
// event, and idempotency keys. It imports no driver, and never needs a
// connection while it is using one, so a pool of one is enough.
//
// The pool is the user's, so no statement may rely on a connection's state or
// leave any behind. Tables are named with their schema, and locks and settings
// end with their transaction.
package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// maxSchemaName is the length at which PostgreSQL truncates a name, which could make two schemas one.
const maxSchemaName = 63

// Options are those that both durable stores have.
type Options struct {
	Schema       string
	ManualSchema bool
}

// DB is a user's database that has the current schema.
type DB struct {
	Pool *sql.DB
	*dialect
	// Layered is set if the pool keeps no idle connections. It may then stand on
	// another, such as pgx's, whose connections and limit it does not report.
	Layered bool

	manualSchema bool
	schema       string       // where the tables are, if the dialect has schemas
	warnings     []string     // about unsafe settings, for Attach to log
	log          *slog.Logger // set by Attach
	warnOfRows   sync.Once    // see Stage

	warnedOfWaitAt atomic.Pointer[time.Time] // see warnOfWait

	instance   atomic.Pointer[instance]
	file       atomic.Pointer[watchedFile] // nil unless the database is a file that can be watched
	reopening  notify.Mutex                // see reopenIfReplaced
	readOnlyAt atomic.Pointer[time.Time]   // when a pooled connection last proved read-only
	outageAt   atomic.Pointer[time.Time]   // when the database last proved down or full
	diagnosis  diagnosis
	watchdog   watchdog

	gate           gate
	lowerPoolSize  atomic.Int64 // the limit of the pool under a layered one, once a handler has used that
	joinsElsewhere sync.Map     // the names of the clients whose last Join was on another pool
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
	db := &DB{Pool: pool, manualSchema: options.ManualSchema, reopening: notify.NewMutex()}
	db.watchdog.calls = map[*call]struct{}{}
	closedBefore := pool.Stats().MaxIdleClosed
	if err := db.detectDialect(ctx); err != nil {
		return nil, err
	}
	if err := db.readSettings(ctx, options.Schema); err != nil {
		return nil, err
	}
	if err := db.migrate(ctx); err != nil {
		return nil, err
	}
	if err := db.loadInstance(ctx); err != nil {
		return nil, err
	}
	_ = db.countEndedSessions(ctx) // a role that may not read the statistics can still use the store
	stats := pool.Stats()
	db.Layered = stats.Idle == 0 && stats.MaxIdleClosed > closedBefore
	return db, nil
}

// readSettings checks the database's settings, and builds the statements for the schema that has the tables.
func (db *DB) readSettings(ctx context.Context, schema string) error {
	if len(schema) > maxSchemaName || !utf8.ValidString(schema) || strings.Contains(schema, "\x00") || schema != strings.Trim(schema, "\" \t\r\n") {
		return fmt.Errorf("option Schema is %.80q; give the name as PostgreSQL stores it, in up to %d bytes of UTF-8, without quotes or spaces around it", schema, maxSchemaName)
	}
	found := map[string][]string{}
	err := db.OnPool(ctx).Each(func(rows driver.Rows) error {
		var kind, text string
		err := rows.Scan(&kind, &text)
		found[kind] = append(found[kind], text)
		return err
	}, "Settings", schema, db.Pool.Stats().MaxOpenConnections == 1)
	if err != nil {
		return fmt.Errorf("reading the database's settings: %w", err)
	}
	if refusals := found["error"]; len(refusals) > 0 {
		return errors.New(refusals[0])
	}
	db.schema, db.warnings = cmp.Or(found["schema"]...), found["warning"]
	db.dialect, err = loadDialect(db.name, db.schema)
	return err
}

// Attach sets the bus's logger, and logs the unsafe settings that Open found.
func (db *DB) Attach(log *slog.Logger) {
	db.log = log
	for _, warning := range db.warnings {
		log.Warn(warning)
	}
}
