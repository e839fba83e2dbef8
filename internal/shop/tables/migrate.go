// Package tables is what the shop's modules share of SQL. All of it works on
// SQLite and on PostgreSQL, and with a pool of one connection.
package tables

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
)

// Migrate brings a module's tables up to date, from the goose files in the folder
// "migrations" of files. Several processes may call it at once.
func Migrate(db *sql.DB, module string, files fs.FS) error {
	if err := migrate(context.Background(), db, module+"_migrations", files); err != nil {
		return fmt.Errorf("migrating the tables of %s: %w", module, err)
	}
	return nil
}

func migrate(ctx context.Context, db *sql.DB, versionTable string, files fs.FS) error {
	files, err := fs.Sub(files, "migrations")
	if err != nil {
		return err
	}
	if err := db.PingContext(ctx); err != nil {
		return err
	}
	dialect := goose.DialectSQLite3
	options := []goose.ProviderOption{goose.WithTableName(versionTable), goose.WithDisableGlobalRegistry(true)}
	if _, err := db.ExecContext(ctx, "SELECT version()"); err == nil { // SQLite has no such function
		dialect = goose.DialectPostgres
		// WithIsolateDDL keeps goose from beginning transactions of its own inside the lock's.
		options = append(options, goose.WithSessionLocker(transactionLock{}), goose.WithIsolateDDL(true))
	}
	provider, err := goose.NewProvider(dialect, db, files, options...)
	if err != nil {
		return err
	}
	current, err := provider.GetDBVersion(ctx)
	if err != nil {
		return err
	}
	if dialect == goose.DialectSQLite3 {
		// Goose cannot lock SQLite. With this index, the second of two processes
		// that run one migration fails, and so rolls back.
		index := fmt.Sprintf(`CREATE UNIQUE INDEX IF NOT EXISTS %[1]s_once ON %[1]s (version_id)`, versionTable)
		if _, err := db.ExecContext(ctx, index); err != nil {
			return err
		}
	}
	for _, source := range provider.ListSources() {
		if source.Version <= current {
			continue
		}
		if _, err := provider.ApplyVersion(ctx, source.Version, true); err != nil {
			// It is no failure if another process got there first.
			if reached, readErr := provider.GetDBVersion(ctx); readErr != nil || reached < source.Version {
				return errors.Join(err, readErr)
			}
		}
	}
	return nil
}

// transactionLock puts each of goose's steps in one transaction, which holds an
// advisory lock. Behind a pooler such as PgBouncer, a session's lock would stay
// on a server connection that this process may never get again.
type transactionLock struct{}

func (transactionLock) SessionLock(ctx context.Context, conn *sql.Conn) error {
	_, err := conn.ExecContext(ctx, fmt.Sprintf("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(%d)", lock.DefaultLockID))
	if err != nil {
		_, rollbackErr := conn.ExecContext(ctx, "ROLLBACK")
		return errors.Join(err, rollbackErr)
	}
	return nil
}

// SessionUnlock keeps nothing of a step that failed, as PostgreSQL then takes COMMIT for ROLLBACK.
func (transactionLock) SessionUnlock(ctx context.Context, conn *sql.Conn) error {
	_, err := conn.ExecContext(ctx, "COMMIT")
	return err
}
