package sqldb

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
)

// format is the number of the newest migration.
const format = 2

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
func (db *DB) migrate(ctx context.Context) error {
	var failure error
	for before := -1; ; {
		version, err := db.version(ctx)
		switch {
		case err != nil:
			return fmt.Errorf("reading the schema's version: %w", err)
		case version == format:
			return nil
		case version > format:
			return fmt.Errorf("the database has format %d, and this program knows formats up to %d; upgrade plugbus", version, format)
		case db.manualSchema:
			return fmt.Errorf("the database has format %d, and this program needs %d; apply the %s files of sqlstore.Migrations from number %d on%s, or turn ManualSchema off",
				version, format, db.Dialect, version+1, db.Pick("", " with search_path set to "+quoteIdentifier(db.schema)))
		case version == before:
			return errors.Join(fmt.Errorf("applying migration %d failed", version+1), failure)
		}
		before = version
		failure = db.Write(ctx, func(tx Session) error { return tx.applyAfter(version) })
	}
}

// applyAfter runs all later migrations, in the session's transaction.
func (s Session) applyAfter(version int) error {
	if s.Dialect == Postgres {
		if err := s.enterSchema(); err != nil {
			return err
		}
	}
	files, err := fs.Glob(Migrations(), string(s.Dialect)+"/*.sql")
	if err != nil {
		return err
	}
	for _, file := range files[version:] {
		script, err := fs.ReadFile(Migrations(), file)
		if err != nil {
			return err
		}
		if err := s.verbatim(string(script)); err != nil {
			return err
		}
	}
	if version == 1 && s.Dialect == Postgres {
		// Migration 2 can only guess from their rows whether a process of format 1 has these tables.
		return s.Exec(`UPDATE plugbus_locks SET base = 0`)
	}
	return nil
}

func (db *DB) version(ctx context.Context) (version int, err error) {
	s := db.OnPool(ctx)
	var exists bool
	err = s.Row(db.Pick(`SELECT count(*) FROM sqlite_master WHERE name = $1 AND $2 = ''`,
		`SELECT EXISTS (SELECT 1 FROM pg_tables WHERE tablename = $1 AND schemaname = $2)`), "plugbus_schema", db.schema).Scan(&exists)
	if err != nil || !exists {
		return 0, err
	}
	err = s.Row(`SELECT coalesce(max(version), 0) FROM plugbus_schema`).Scan(&version)
	return version, err
}
