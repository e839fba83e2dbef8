package testenv

import (
	"database/sql"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

// DumpSQLite returns the statements that make the database again. It needs sqlite3 on the PATH.
func DumpSQLite(t testing.TB, db *sql.DB) string {
	t.Helper()
	var path string
	require.NoError(t, db.QueryRow("SELECT file FROM pragma_database_list WHERE name = 'main'").Scan(&path))
	dump, err := exec.Command("sqlite3", path, ".dump").Output()
	require.NoError(t, err)
	return string(dump)
}

// DumpPostgres is [DumpSQLite] for a database from [Postgres]. It needs pg_dump on the PATH.
func DumpPostgres(t testing.TB, db *sql.DB) string {
	t.Helper()
	var name string
	require.NoError(t, db.QueryRow("SELECT current_database()").Scan(&name))
	cluster, err := sharedCluster()
	require.NoError(t, err)
	dump, err := exec.Command("pg_dump", "--inserts", "--no-owner", "--no-privileges", cluster.urlOf(name)).Output()
	require.NoError(t, err)
	// Settings would stay on the connection that loads the dump, and only psql knows the commands with a backslash.
	return regexp.MustCompile(`(?m)^(--.*|\\.*|SET .*|SELECT pg_catalog.set_config.*|)\n`).ReplaceAllString(string(dump), "")
}
