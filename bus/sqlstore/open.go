package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"io/fs"
	"time"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/perprocess"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// Options configures a store. Zero values are the defaults.
type Options struct {
	// Retention is how long an event that all have handled is kept, for
	// [bus.Bus.Replay] and [bus.FromOldest]. The default is 7 days.
	Retention time.Duration
	// ManualSchema leaves the tables to your own tool, which applies
	// [Migrations]. Open then fails if they are missing or out of date.
	ManualSchema bool
	// Schema is the PostgreSQL schema of the tables, which keeps buses in one
	// database apart. Open makes it if it is missing. The name is exact, with its
	// case and without quotes. The default is where the search_path finds the
	// tables, or else its first schema.
	Schema string
}

// Open returns a store on db, for one bus. It makes or upgrades the tables,
// which is safe from several processes at once, and refuses those of a newer
// plugbus. The context covers only this call. Close db after the bus has stopped.
func Open(ctx context.Context, db *sql.DB, options Options) (bus.Store, error) {
	var opened bus.Store
	if options.Retention < 0 {
		return opened, fmt.Errorf("sqlstore: option Retention is %v; use a positive time, or zero for 7 days", options.Retention)
	}
	checked, err := sqldb.Open(ctx, db, sqldb.Options{Schema: options.Schema, ManualSchema: options.ManualSchema})
	if err != nil {
		return opened, fmt.Errorf("sqlstore: %w", err)
	}
	s := newStore(checked, cmp.Or(options.Retention, defaultRetention))
	if err := s.refresh(ctx); err != nil {
		return opened, fmt.Errorf("sqlstore: reading the stored queues: %w", err)
	}
	if err := s.notePrunable(ctx); err != nil {
		return opened, fmt.Errorf("sqlstore: reading the stored events: %w", err)
	}
	driver.Install(&opened, perprocess.Wrap(s))
	return opened, nil
}

// Migrations returns the schema as plain SQL, for [Options.ManualSchema]. The
// folders "postgres" and "sqlite" each hold numbered files. Apply them in order,
// each in one transaction, and on PostgreSQL with the search_path set to their schema.
func Migrations() fs.FS { return sqldb.Migrations() }
