package sqlstore_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

// watched is a pool with database/sql's default limits, which counts what passes through it.
type watched struct {
	*sql.DB
	driver  driver.Driver
	address string

	connections, fetches, rows atomic.Int64
	// answered, if set, is called when the database has run a statement, and waits for the next.
	answered atomic.Pointer[func(statement string)]
}

func watch(t *testing.T, driverName, address string) *watched {
	plain, err := sql.Open(driverName, address)
	require.NoError(t, err)
	w := &watched{driver: plain.Driver(), address: address}
	require.NoError(t, plain.Close())
	w.DB = sql.OpenDB(w)
	t.Cleanup(func() { require.NoError(t, w.Close()) })
	return w
}

// onBothWatched gives the test an empty database, and a function that opens a pool on it.
func onBothWatched(t *testing.T, test func(t *testing.T, open func() *watched)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		address := sqlitePath(t, testenv.SQLite(t)) + "?_pragma=busy_timeout(60000)&_pragma=synchronous(OFF)"
		test(t, func() *watched { return watch(t, "sqlite", address) })
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		address := testenv.PostgresURL(t)
		test(t, func() *watched { return watch(t, "pgx", address) })
	})
}

func (w *watched) Driver() driver.Driver { return w.driver }

func (w *watched) Connect(context.Context) (driver.Conn, error) {
	w.connections.Add(1)
	conn, err := w.driver.Open(w.address)
	if err != nil {
		return nil, err
	}
	return watchedConn{conn.(fullConn), w}, nil
}

func (w *watched) report(statement string) {
	if answered := w.answered.Load(); answered != nil {
		(*answered)(statement)
	}
}

type fullConn interface {
	driver.Conn
	driver.ExecerContext
	driver.QueryerContext
	driver.SessionResetter
}

type watchedConn struct {
	fullConn
	pool *watched
}

func (c watchedConn) ExecContext(ctx context.Context, statement string, args []driver.NamedValue) (driver.Result, error) {
	defer c.pool.report(statement)
	return c.fullConn.ExecContext(ctx, statement, args)
}

func (c watchedConn) QueryContext(ctx context.Context, statement string, args []driver.NamedValue) (driver.Rows, error) {
	if strings.Contains(statement, "q.retry_at") {
		c.pool.fetches.Add(1)
	}
	rows, err := c.fullConn.QueryContext(ctx, statement, args)
	if err != nil {
		return nil, err
	}
	return watchedRows{rows, c.pool, statement}, nil
}

type watchedRows struct {
	driver.Rows
	pool      *watched
	statement string
}

func (r watchedRows) Next(into []driver.Value) error {
	r.pool.rows.Add(1)
	return r.Rows.Next(into)
}

func (r watchedRows) Close() error {
	defer r.pool.report(r.statement)
	return r.Rows.Close()
}
