// Package sqlitetest gives tests a database. It stands apart from testenv
// because `plugbus copy` takes it along with the tests of a module.
package sqlitetest

import (
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite" // the driver
)

// Open opens an empty database in a temporary file, until the test ends. It
// does not wait for the disk, so it survives a killed process but not a power cut.
func Open(t testing.TB) *sql.DB {
	t.Helper()
	const settings = "?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)&_txlock=immediate"
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "test.db")+settings)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	// Connections that switch a new file to WAL together can be refused, in spite of the busy timeout.
	require.NoError(t, db.Ping())
	return db
}
