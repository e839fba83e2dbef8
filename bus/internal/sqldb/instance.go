package sqldb

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// instance is what the process knows of the database that its pool reaches.
// A failover or a restore puts another in its place.
type instance struct {
	name     string       // changes with a failover or a restore
	identity string       // tells databases apart, but not a server from its standby
	lockBase int64        // added to the numbers of locks, so that schemas do not share them
	file     *watchedFile // what DB.file was when this was loaded

	otherPools   poolSet // those of the app, such as pgx's, that were found to reach it too
	foreignPools poolSet // and those that were found not to
}

// maxPools bounds a poolSet, in case an app opens pools without end.
const maxPools = 64

type poolSet struct {
	mu    sync.Mutex
	pools []driver.Pool // oldest first
}

func (s *poolSet) has(pool driver.Pool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.pools, pool)
}

// add ignores nil, which stands for the unknown pool of a transaction that the app began.
func (s *poolSet) add(pool driver.Pool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pool == nil || slices.Contains(s.pools, pool) {
		return
	}
	if len(s.pools) == maxPools {
		s.pools = slices.Delete(s.pools, 0, 1)
	}
	s.pools = append(s.pools, pool)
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
