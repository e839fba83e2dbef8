// Package database opens the shop's database.
package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const (
	openTimeout  = 15 * time.Second
	postgresPool = 16
)

// connectionString matches what would otherwise quietly become a file's name.
var connectionString = regexp.MustCompile(`(?i)^(:memory:|file:|sqlite3?:|postgres(ql)?:)|(^|[ ;])(host|dbname|user) *=`)

// Open connects to a postgres:// URL or a SQLite file or, if location is empty,
// to a temporary SQLite file. The function it returns closes the database, and
// removes a temporary one.
func Open(ctx context.Context, location string) (*sql.DB, func() error, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	var db *sql.DB
	var err error
	scheme, rest, isURL := strings.Cut(strings.TrimSpace(location), "://")
	switch {
	case location == "":
		return openTemporary(ctx)
	case !isURL && connectionString.MatchString(scheme):
		err = errors.New("the database looks like a driver's connection string; give the plain path of a SQLite file, or a postgres:// URL")
	case !isURL:
		db, err = openSQLite(ctx, location, "FULL")
	case strings.EqualFold(scheme, "postgres"), strings.EqualFold(scheme, "postgresql"):
		db, err = openPostgres(ctx, "postgres://"+rest)
	default:
		err = fmt.Errorf("%s:// is not a supported database; give the path of a SQLite file, or a postgres:// URL", scheme)
	}
	if err != nil {
		return nil, nil, err
	}
	return db, db.Close, nil
}

func openPostgres(ctx context.Context, address string) (*sql.DB, error) {
	db, err := sql.Open("pgx", address)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(postgresPool)
	db.SetMaxIdleConns(postgresPool)
	if err := db.PingContext(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("connecting to PostgreSQL: %w", err), db.Close())
	}
	return db, nil
}

func openTemporary(ctx context.Context) (*sql.DB, func() error, error) {
	dir, err := os.MkdirTemp("", "shop-")
	if err != nil {
		return nil, nil, err
	}
	db, err := openSQLite(ctx, filepath.Join(dir, "shop.db"), "OFF")
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(dir))
	}
	return db, func() error { return errors.Join(db.Close(), os.RemoveAll(dir)) }, nil
}

func openSQLite(ctx context.Context, path, synchronous string) (*sql.DB, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	address := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(absolute), "/"), // on Windows, /C:/…
		RawQuery: "_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(" + synchronous + ")&_txlock=immediate",
	}
	db, err := sql.Open("sqlite", address.String())
	if err != nil {
		return nil, err
	}
	// SQLite has one writer and no queue for it, so some could wait for ever.
	// With one connection they wait in the pool instead.
	db.SetMaxOpenConns(1)

	// Processes that switch a new file to WAL together can be refused at once,
	// in spite of the busy timeout.
	for err = db.PingContext(ctx); isBusy(err); err = db.PingContext(ctx) {
		time.Sleep(10 * time.Millisecond)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening %s: %w; give a SQLite file, or a new name in a folder that exists", path, err), db.Close())
	}
	return db, nil
}

func isBusy(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && failure.Code()&0xff == sqlite3.SQLITE_BUSY
}
