package sqldb

import (
	"context"
	"fmt"
)

// instance is what the process knows of the database that its pool reaches.
// A failover or a restore puts another in its place.
type instance struct {
	name     string       // changes with a failover or a restore
	identity string       // tells databases apart, but not a server from its standby
	lockBase int64        // added to the numbers of locks, so that schemas do not share them
	file     *watchedFile // what DB.file was when this was loaded
}

func (db *DB) loadInstance(ctx context.Context) error {
	var loaded instance
	var path string
	err := db.OnPool(ctx).Row("ReadInstance").Scan(&loaded.name, &loaded.identity, &loaded.lockBase, &path)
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

// Refresh detects failovers and restores, and each store calls it
// periodically. It reports whether the pool reaches another instance than at the last call.
func (db *DB) Refresh(ctx context.Context) (replaced bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	if err := db.reopenIfReplaced(ctx); err != nil {
		return false, err
	}
	var name string
	var version int
	var readOnly bool
	// This fails if the tables are gone. Do not create them again, as a restore may be in progress.
	err = db.OnPool(ctx).Row("CheckInstance").Scan(&name, &version, &readOnly)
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
