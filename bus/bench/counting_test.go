package main

import (
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func openCountedFile(t *testing.T) (*sql.DB, *sqlCounter) {
	db, counter, err := openCounted("sqlite", filepath.Join(t.TempDir(), "counted.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db, counter
}

func TestTransactionsAreCountedHoweverTheyBegin(t *testing.T) {
	db, counter := openCountedFile(t)
	for _, script := range []string{
		"CREATE TABLE a (n)",
		"BEGIN IMMEDIATE; SAVEPOINT s", "INSERT INTO a VALUES (1)", "ROLLBACK TO s", "commit;",
		"BEGIN; INSERT INTO a VALUES (2); COMMIT",
	} {
		_, err := db.Exec(script)
		require.NoError(t, err)
	}
	require.Equal(t, sqlCounts{statements: 6, transactions: 3, opened: 1, open: 1, peak: 1}, counter.read())

	tx, err := db.Begin()
	require.NoError(t, err)
	require.NoError(t, tx.QueryRow("SELECT n FROM a").Scan(new(int)))
	require.NoError(t, tx.Rollback())
	require.NoError(t, db.Ping())
	require.Equal(t, sqlCounts{statements: 10, transactions: 5, opened: 1, open: 1, peak: 1}, counter.read())
}

func TestConnectionsThatThePoolDoesNotKeepAreCountedAgain(t *testing.T) {
	db, counter := openCountedFile(t)
	for _, atOnce := range []int{5, 3} {
		var held []*sql.Conn
		for range atOnce {
			conn, err := db.Conn(t.Context())
			require.NoError(t, err)
			held = append(held, conn)
		}
		for _, conn := range held {
			require.NoError(t, conn.Close())
		}
	}
	// The default pool keeps two.
	require.Equal(t, sqlCounts{opened: 6, open: 2, peak: 5}, counter.read())
}
