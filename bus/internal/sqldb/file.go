package sqldb

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"
)

// watchedFile is the SQLite file that the pool's connections have open. If another is
// moved to its path, they go on writing to the old one, which no restart will read.
type watchedFile struct {
	path string
	info fs.FileInfo
}

var errFileReplaced = errors.New("the SQLite file was removed or replaced while connections have it open, so a write would be lost; try again, and if this lasts, restart the program")

func (db *DB) watchFile(path string) {
	info, err := os.Stat(path)
	if err != nil {
		db.file.Store(nil) // the database is in memory, or in a file system of SQLite's own
		return
	}
	db.file.Store(&watchedFile{path, info})
}

// fileReplaced reports whether the watched file was removed or replaced, and returns its replacement, if any.
func (db *DB) fileReplaced() (replaced bool, now *watchedFile) {
	watched := db.file.Load()
	if watched == nil {
		return false, nil
	}
	info, err := os.Stat(watched.path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist), nil
	}
	return !os.SameFile(watched.info, info), &watchedFile{watched.path, info}
}

// reopenIfReplaced closes every connection if the file was replaced, so that the
// pool opens the new one. The caller must not be using a connection.
func (db *DB) reopenIfReplaced(ctx context.Context) error {
	if replaced, _ := db.fileReplaced(); !replaced {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, discardTimeout)
	defer cancel()
	// One caller at a time. The pool would open a new connection for another that waits, and so never be empty.
	if err := db.reopening.Do(ctx, func() error { return db.closeAll(ctx) }); err != nil {
		return db.noteOutage(errFileReplaced)
	}
	return nil
}

// closeAll empties the pool and watches the new file, unless another caller has done that.
func (db *DB) closeAll(ctx context.Context) error {
	replaced, now := db.fileReplaced()
	// Without a file at the path, a new connection would make an empty one.
	for replaced && now != nil && ctx.Err() == nil {
		pool := db.Pool.Stats()
		if pool.OpenConnections == 0 {
			db.file.Store(now)
			return nil
		}
		if pool.Idle == 0 && pool.OpenConnections != pool.MaxOpenConnections {
			time.Sleep(discardPoll) // all are in use, and asking for one would open another
		} else {
			conn, err := db.Pool.Conn(ctx)
			if err == nil {
				discard(conn)
			}
		}
		replaced, now = db.fileReplaced()
	}
	if replaced {
		return errFileReplaced
	}
	return nil
}
