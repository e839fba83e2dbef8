package testenv

import (
	"crypto/rand"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	"github.com/stretchr/testify/require"
)

// sharedCluster lasts as long as the test binary, because a start takes a second.
var sharedCluster = sync.OnceValues(func() (*Cluster, error) { return StartCluster(false) })

// Postgres opens an empty PostgreSQL database, until the test ends.
func Postgres(t testing.TB) *sql.DB {
	t.Helper()
	return OpenPostgres(t, PostgresURL(t))
}

// PostgresURL makes an empty database that lasts until the test ends. Its
// server is shared with other tests, and does not wait for the disk.
func PostgresURL(t testing.TB) string {
	t.Helper()
	cluster, err := sharedCluster()
	requireCluster(t, err)
	name := "test_" + strings.ToLower(rand.Text())
	require.NoError(t, cluster.exec("CREATE DATABASE "+name))
	t.Cleanup(func() { require.NoError(t, cluster.exec("DROP DATABASE "+name+" WITH (FORCE)")) })
	return cluster.urlOf(name)
}

// OpenPostgres opens a pool on the database, until the test ends.
func OpenPostgres(t testing.TB, url string) *sql.DB {
	t.Helper()
	db, err := sql.Open("pgx", url)
	require.NoError(t, err)
	db.SetMaxOpenConns(10)
	db.SetMaxIdleConns(10)
	t.Cleanup(func() { _ = db.Close() }) // fails for connections whose server has gone
	return db
}

// PostgresCluster starts a fully durable server for this test alone, which may stop and restart it.
func PostgresCluster(t testing.TB) *Cluster {
	t.Helper()
	cluster, err := StartCluster(true)
	return untilTestEnds(t, cluster, err)
}

func untilTestEnds(t testing.TB, cluster *Cluster, err error) *Cluster {
	t.Helper()
	requireCluster(t, err)
	t.Cleanup(func() { require.NoError(t, cluster.Close()) })
	return cluster
}

func requireCluster(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, errNoPostgres) {
		Missing(t, "PostgreSQL", "install it on a Unix system, as with apt-get install postgresql")
	}
	require.NoError(t, err)
}
