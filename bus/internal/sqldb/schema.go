package sqldb

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
)

// format is the number of the newest migration.
const format = 1

//go:embed migrations
var migrations embed.FS

// Migrations returns the schema as numbered SQL files, in a folder for each dialect.
func Migrations() fs.FS {
	folder, _ := fs.Sub(migrations, "migrations") // fails only for an invalid name
	return folder
}

// migrate applies what the schema lacks. Each migration records itself in
// plugbus_schema, first thing and whatever tool runs it. So of several
// processes one succeeds, and the others wait for it, fail, and find the work done.
func (db *DB) migrate(ctx context.Context, manual bool) error {
	var failure error
	for before := int64(-1); ; {
		version, err := db.version(ctx)
		switch {
		case err != nil:
			return fmt.Errorf("reading the schema's version: %w", err)
		case version == format:
			return nil
		case version > format:
			return fmt.Errorf("the database has format %d, and this program knows formats up to %d; upgrade plugbus", version, format)
		case manual:
			return fmt.Errorf("the database has format %d, and this program needs %d; apply the %s files of sqlstore.Migrations, or turn ManualSchema off", version, format, db.Dialect)
		case version == before:
			return errors.Join(fmt.Errorf("applying migration %d failed", version+1), failure)
		}
		before, failure = version, db.applyAfter(ctx, version)
	}
}

func (db *DB) applyAfter(ctx context.Context, version int64) error {
	files, err := fs.Sub(Migrations(), string(db.Dialect))
	if err != nil {
		return err
	}
	var applied []int64
	for v := range version {
		applied = append(applied, v+1)
	}
	dialect := goose.Dialect(db.Pick(string(goose.DialectSQLite3), string(goose.DialectPostgres)))
	provider, err := goose.NewProvider(dialect, db.Pool, files,
		goose.WithDisableGlobalRegistry(true), goose.WithDisableVersioning(true), goose.WithExcludeVersions(applied))
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

func (db *DB) version(ctx context.Context) (version int64, err error) {
	var exists bool
	query := db.Pick(`SELECT count(*) FROM sqlite_master WHERE name = 'plugbus_schema'`, `SELECT to_regclass('plugbus_schema') IS NOT NULL`)
	if err := db.Pool.QueryRowContext(ctx, query).Scan(&exists); err != nil || !exists {
		return 0, err
	}
	err = db.Pool.QueryRowContext(ctx, `SELECT coalesce(max(version), 0) FROM plugbus_schema`).Scan(&version)
	return version, err
}
