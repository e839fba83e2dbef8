package sqldb

import (
	"context"
	"fmt"
)

// instance is what the process knows of the database that its pool reaches.
// A failover or a restore puts another in its place.
type instance struct {
	name     string // see [DB.InstanceName]
	identity string // see [DB.identity]
	lockBase int
	file     *sqliteFile
}

// InstanceName is an SQL expression for a text that changes with a failover
// or a restore. Another server, or one that has restarted, has another start
// time; a copy of the database has another oid; and a restored row has another
// xmin. SQLite has no such marks, so there it tells only different files apart.
func (db *DB) InstanceName() string {
	return db.Pick(db.identity(), `(SELECT concat_ws(' ', (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint,
		(SELECT oid FROM pg_database WHERE datname = current_database()), xmin) FROM plugbus_schema WHERE version = 1)`)
}

// identity is an SQL expression that tells databases apart, but not a server
// from its standby. A copy has the token, but not the name.
func (db *DB) identity() string {
	return `(SELECT token || ` + db.Pick(sqlitePath, `current_database()`) + ` FROM plugbus_schema WHERE version = 1)`
}

const sqlitePath = `(SELECT file FROM pragma_database_list WHERE name = 'main')`

func (db *DB) loadInstance(ctx context.Context) error {
	var loaded instance
	var path string
	err := db.OnPool(ctx).Row(`SELECT `+db.InstanceName()+`, `+db.identity()+`, `+
		db.Pick(`0, `+sqlitePath, `(SELECT base FROM plugbus_locks), ''`)).Scan(&loaded.name, &loaded.identity, &loaded.lockBase, &path)
	if err != nil {
		return fmt.Errorf("reading the bus's tables: %w", err)
	}
	if watched := db.file.Load(); watched == nil || watched.path != path {
		db.watchFile(path)
	}
	loaded.file = db.file.Load()
	db.instance.Store(&loaded)
	return nil
}

// Refresh keeps up with failovers and restores, and each store calls it now and
// then. It reports whether the pool reaches another instance than at the last call.
func (db *DB) Refresh(ctx context.Context) (replaced bool, err error) {
	if err := db.followFile(ctx); err != nil {
		return false, err
	}
	var name string
	var version int
	var readOnly bool
	// With the tables gone this fails, and they are not made again: a restore may be under way.
	err = db.OnPool(ctx).Row(`SELECT `+db.InstanceName()+`, (SELECT max(version) FROM plugbus_schema), `+db.readOnly()).Scan(&name, &version, &readOnly)
	if err != nil {
		return false, err
	}
	if readOnly {
		db.discardReadOnly(ctx)
		return false, nil
	}
	known := db.instance.Load()
	if name == known.name && version >= format && db.file.Load() == known.file {
		return false, nil
	}
	if version < format {
		if err := db.migrate(ctx); err != nil {
			return false, err
		}
	}
	err = db.loadInstance(ctx)
	return err == nil, err
}
