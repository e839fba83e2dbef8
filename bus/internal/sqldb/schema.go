package sqldb

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"

	"github.com/plugbus/plugbus/bus/internal/driver"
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

// migrate applies the missing migrations. Each begins by inserting its number into
// plugbus_schema, whatever tool runs it. So if several processes migrate at once, one
// succeeds. The others wait for it, fail on that row, and then find the schema up to date.
func (db *DB) migrate(ctx context.Context) error {
	var failure error
	for before := -1; ; {
		version, err := db.version(ctx)
		switch {
		case driver.SQLState(err) == permissionDenied:
			return fmt.Errorf("reading the schema's version: %w; grant this role USAGE on the schema, and SELECT, INSERT, UPDATE and DELETE on its tables plugbus_*", err)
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
		case version == before && driver.SQLState(failure) == permissionDenied:
			return fmt.Errorf("applying migration %d failed: %w; let this role create tables in the schema, or apply sqlstore.Migrations as another role and set ManualSchema", version+1, failure)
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
	if err != nil {
		return err
	}
	if missing {
		s.Do("CreateSchema")
	}
	if err := s.Exec("UseSchema", quoteIdentifier(s.schema)); err != nil {
		return err
	}
	files, _ := fs.Glob(Migrations(), s.name+"/*.sql") // fails only for a malformed pattern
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
