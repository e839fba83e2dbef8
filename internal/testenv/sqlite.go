package testenv

import (
	"database/sql"
	"testing"

	"github.com/plugbus/plugbus/internal/testenv/sqlitetest"
)

// SQLite is [sqlitetest.Open], for the tests that choose between it and [Postgres].
func SQLite(t testing.TB) *sql.DB {
	t.Helper()
	return sqlitetest.Open(t)
}
