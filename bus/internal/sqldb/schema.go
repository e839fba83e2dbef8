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
			where := ""
			if db.schema != "" {
				where = " with search_path set to " + quoteIdentifier(db.schema)
			}
			return fmt.Errorf("the database has format %d, and this program needs %d; apply the %s files of sqlstore.Migrations from number %d on%s, or turn ManualSchema off",
				version, format, db.name, version+1, where)
		case version == before:
			return errors.Join(fmt.Errorf("applying migration %d failed", version+1), failure)
		}
		before = version
		failure = db.Write(ctx, func(tx Session) error { return tx.applyAfter(version) })
	}
}

// applyAfter runs all later migrations, in the session's transaction.
func (s Session) applyAfter(version int) error {
	missing, err := s.Bool("SchemaIsMissing", s.schema)
	if missing {
		err = s.Exec("CreateSchema")
	}
	if err != nil {
		return err
	}
	if err := s.Exec("UseSchema", quoteIdentifier(s.schema)); err != nil {
		return err
	}
	files, err := fs.Glob(Migrations(), s.name+"/*.sql")
	if err != nil {
		return err
	}
	for _, file := range files[version:] {
		script, err := fs.ReadFile(Migrations(), file)
		if err != nil {
			return err
		}
		if _, err := s.Raw(string(script)); err != nil {
			return err
		}
	}
	if version == 1 {
		return s.Exec("AfterUpgradeFrom1")
	}
	return nil
}

func (db *DB) version(ctx context.Context) (version int, err error) {
	s := db.OnPool(ctx)
	exists, err := s.Bool("HasTables", db.schema)
	if err != nil || !exists {
		return 0, err
	}
	err = s.Row("SchemaVersion").Scan(&version)
	return version, err
}
