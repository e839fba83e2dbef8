package sqldb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxSchemaName is where PostgreSQL would cut a name, so that two could become one.
const maxSchemaName = 63

// openPostgres settles which schema has the tables, and looks for unsafe settings.
func (db *DB) openPostgres(ctx context.Context, options Options) error {
	if err := checkSchemaName(options.Schema); err != nil {
		return err
	}
	var current, found, synchronousCommit string
	err := db.OnPool(ctx).Row(`SELECT coalesce(current_schema(), ''), current_setting('synchronous_commit'),
		coalesce((SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass('plugbus_schema')), '')`).
		Scan(&current, &synchronousCommit, &found)
	if err != nil {
		return fmt.Errorf("reading PostgreSQL's settings: %w", err)
	}

	// Format 1 kept its tables wherever the search_path found them, so those stay in use.
	db.schema = cmp.Or(options.Schema, found, current)
	if db.schema == "" {
		return errors.New("the search_path has no schema that exists and that this role may use; name one in Options.Schema")
	}
	db.tablePrefix = quoteIdentifier(db.schema) + ".plugbus_"
	if options.Schema == "" && db.schema != current {
		db.warnings = append(db.warnings, fmt.Sprintf("the bus uses its tables in schema %[1]q, not in the current schema %[2]q, and so shares events with every app that uses them; "+
			"set Options.Schema to %[2]q for a bus of its own, or to %[1]q to go on", db.schema, current))
	}
	if synchronousCommit == "off" {
		db.warnings = append(db.warnings, "PostgreSQL's synchronous_commit is off, so a crash can lose events that were published, and work that was acknowledged; turn it on")
	}
	return nil
}

func checkSchemaName(name string) error {
	if len(name) > maxSchemaName || !utf8.ValidString(name) || strings.Contains(name, "\x00") || name != strings.Trim(name, "\" \t\r\n") {
		return fmt.Errorf("option Schema is %.80q; give the name as PostgreSQL stores it, in up to %d bytes of UTF-8, without quotes or spaces around it", name, maxSchemaName)
	}
	return nil
}

func quoteIdentifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// enterSchema makes the schema if it is missing, and the only one that the
// transaction searches. Migrations name none, so that any tool can apply them anywhere.
func (s Session) enterSchema() error {
	var exists bool
	if err := s.Row(`SELECT EXISTS (SELECT 1 FROM pg_namespace WHERE nspname = $1)`, s.schema).Scan(&exists); err != nil {
		return err
	}
	// IF NOT EXISTS would need the right to make a schema even where there is one.
	if !exists {
		if err := s.verbatim(`CREATE SCHEMA ` + quoteIdentifier(s.schema)); err != nil {
			return err
		}
	}
	return s.Exec(`SELECT set_config('search_path', $1, true)`, quoteIdentifier(s.schema))
}
