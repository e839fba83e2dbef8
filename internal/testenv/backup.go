package testenv

import (
	"bytes"
	"context"
	"database/sql"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"
)

// Restorable is a database that a test can take back to an earlier state, under a running program.
type Restorable struct {
	*sql.DB
	// Backup copies the present state, and returns a function that puts the copy in place, once.
	Backup func() (restore func())
}

// Restorables returns the ways in which a database gets restored, by name.
func Restorables() map[string]func(testing.TB) Restorable {
	return map[string]func(testing.TB) Restorable{
		"postgres swapped": PostgresSwapped,
		"postgres dump":    postgresFromDump,
		"sqlite in place":  sqliteInPlace,
		"sqlite swapped":   SQLiteSwapped,
	}
}

// PostgresSwapped restores by giving the database's name to a copy, which cuts all connections.
func PostgresSwapped(t testing.TB) Restorable {
	location := PostgresURL(t)
	db := OpenPostgres(t, location)
	cluster, _ := sharedCluster() // PostgresURL has checked the error
	address, err := url.Parse(location)
	require.NoError(t, err)
	name := strings.TrimPrefix(address.Path, "/")
	run := func(statements ...string) {
		for _, statement := range statements {
			require.NoError(t, cluster.exec(strings.ReplaceAll(statement, "{db}", name)))
		}
		dropDeadConnections(t, db)
	}
	return Restorable{db, func() func() {
		run(`ALTER DATABASE {db} ALLOW_CONNECTIONS false`,
			`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{db}'`,
			`CREATE DATABASE {db}_copy TEMPLATE {db}`,
			`ALTER DATABASE {db} ALLOW_CONNECTIONS true`)
		return func() { run(`DROP DATABASE {db} WITH (FORCE)`, `ALTER DATABASE {db}_copy RENAME TO {db}`) }
	}}
}

// dropDeadConnections empties the pool, so that the test's next statement does not meet one.
func dropDeadConnections(t testing.TB, db *sql.DB) {
	db.SetMaxIdleConns(0)
	db.SetMaxIdleConns(db.Stats().MaxOpenConnections)
	require.Eventually(t, func() bool { return db.Ping() == nil }, time.Minute, 10*time.Millisecond)
}

// postgresFromDump restores with pg_dump and psql, and the connections stay open.
func postgresFromDump(t testing.TB) Restorable {
	location := PostgresURL(t)
	cluster, _ := sharedCluster() // PostgresURL has checked the error
	return Restorable{OpenPostgres(t, location), func() func() {
		dump, err := exec.Command(cluster.Program("pg_dump"), "--clean", location).Output()
		require.NoError(t, err)
		return func() {
			for {
				psql := exec.Command(cluster.Program("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--single-transaction", "--file=-", location)
				psql.Stdin = bytes.NewReader(dump)
				output, err := psql.CombinedOutput()
				// It locks the tables one by one, while the program uses them.
				if !bytes.Contains(output, []byte("deadlock detected")) {
					require.NoError(t, err, "%s", output)
					return
				}
			}
		}
	}}
}

// sqliteInPlace restores through SQLite's backup API, and the connections stay open.
func sqliteInPlace(t testing.TB) Restorable {
	db := SQLite(t)
	type restorer interface {
		NewRestore(file string) (*sqlite.Backup, error)
	}
	return Restorable{db, func() func() {
		backup := copySQLite(t, db)
		return func() {
			conn, err := db.Conn(context.Background())
			require.NoError(t, err)
			defer conn.Close()
			require.NoError(t, conn.Raw(func(driverConn any) error {
				restore, err := driverConn.(restorer).NewRestore(backup)
				require.NoError(t, err)
				_, err = restore.Step(-1)
				require.NoError(t, err)
				return restore.Finish()
			}))
		}
	}}
}

// SQLiteSwapped restores by moving a copy over the file, while connections have the old one open.
func SQLiteSwapped(t testing.TB) Restorable {
	db := SQLite(t)
	db.SetMaxOpenConns(1)
	return Restorable{db, func() func() {
		backup := copySQLite(t, db)
		return func() {
			// With the only connection held, nobody opens the files halfway through.
			conn, err := db.Conn(context.Background())
			require.NoError(t, err)
			defer conn.Close()
			var file string
			require.NoError(t, conn.QueryRowContext(context.Background(), `SELECT file FROM pragma_database_list WHERE name = 'main'`).Scan(&file))
			require.NoError(t, os.Remove(file+"-wal"))
			require.NoError(t, os.Remove(file+"-shm"))
			require.NoError(t, os.Rename(backup, file))
		}
	}}
}

func copySQLite(t testing.TB, db *sql.DB) (file string) {
	file = filepath.Join(t.TempDir(), "backup.db")
	_, err := db.Exec(`VACUUM INTO ?`, file)
	require.NoError(t, err)
	return file
}
