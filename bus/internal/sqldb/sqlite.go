package sqldb

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

// safeSQLite says how to open a file with each of the two common drivers, which ignore each other's parameters.
const safeSQLite = "open it with ?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate for modernc.org/sqlite, " +
	"or with ?_busy_timeout=5000&_journal_mode=WAL&_synchronous=FULL&_txlock=immediate for mattn/go-sqlite3"

// openSQLite refuses the settings under which several connections fail at
// random, and notes those under which a power cut loses events.
func (db *DB) openSQLite(ctx context.Context, options Options) error {
	if options.Schema != "" {
		return errors.New("option Schema is for PostgreSQL, and this database is SQLite; remove it, and give each bus a file of its own")
	}
	var file, journal string
	var wait, synchronous int
	err := db.Pool.QueryRowContext(ctx, `SELECT file, timeout, journal_mode, synchronous
		FROM pragma_database_list, pragma_busy_timeout, pragma_journal_mode, pragma_synchronous WHERE name = 'main'`).Scan(&file, &wait, &journal, &synchronous)
	if err != nil {
		return fmt.Errorf("reading SQLite's settings: %w", err)
	}
	const full = 2
	if file != "" && (journal != "wal" || synchronous < full) {
		db.warnings = append(db.warnings, fmt.Sprintf("SQLite has journal_mode=%s and synchronous=%d; without WAL readers hold up writers, "+
			"and below FULL (2) a power cut can lose events that were published; %s", journal, synchronous, safeSQLite))
	}
	switch {
	case db.Pool.Stats().MaxOpenConnections == 1:
		return nil
	case file == "":
		return errors.New("this SQLite database has no file, so each connection sees its own; name a file, or call db.SetMaxOpenConns(1)")
	case wait == 0:
		return errors.New("SQLite has no busy timeout, so two writers at once would fail; call db.SetMaxOpenConns(1), or " + safeSQLite)
	}
	return nil
}

// sqliteFile is the file that the pool's connections have open. If another is
// moved to its path, they go on writing to the old one, which no restart will read.
type sqliteFile struct {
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
	db.file.Store(&sqliteFile{path, info})
}

// fileReplaced reports whether the path has ceased to lead to the watched file, and what is there now, if anything.
func (db *DB) fileReplaced() (replaced bool, now *sqliteFile) {
	watched := db.file.Load()
	if watched == nil {
		return false, nil
	}
	info, err := os.Stat(watched.path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist), nil
	}
	return !os.SameFile(watched.info, info), &sqliteFile{watched.path, info}
}

// followFile moves the pool to a file that has replaced the watched one, by
// closing every connection. The caller must hold none.
func (db *DB) followFile(ctx context.Context) error {
	replaced, now := db.fileReplaced()
	if !replaced {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, discardLimit)
	defer cancel()
	// Without a file at the path, a new connection would make an empty one.
	for now != nil && ctx.Err() == nil {
		pool := db.Pool.Stats()
		if pool.OpenConnections == 0 {
			db.file.Store(now)
			return nil
		}
		if pool.Idle == 0 && pool.OpenConnections != pool.MaxOpenConnections {
			time.Sleep(time.Millisecond) // asking now would open one more
		} else if conn, err := db.Pool.Conn(ctx); err == nil {
			discard(conn)
		}
		if replaced, now = db.fileReplaced(); !replaced {
			return nil // another caller has finished the job
		}
	}
	return errFileReplaced
}
