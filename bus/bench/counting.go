package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync"
)

// sqlCounts is what a pool has asked of its database.
type sqlCounts struct {
	statements   int // calls of the driver, so a script counts once
	transactions int // a statement outside a transaction is one too
	opened       int // connections
	open, peak   int // connections now, and the most at one time
}

// sqlCounter stands between database/sql and a driver, and counts what passes.
type sqlCounter struct {
	driver driver.Driver
	source string

	mu     sync.Mutex
	counts sqlCounts
}

// openCounted is sql.Open with a counter. The pool keeps its default settings.
func openCounted(driverName, source string) (*sql.DB, *sqlCounter, error) {
	// Opening a pool is the only way to find a driver by its name. It does not connect.
	plain, err := sql.Open(driverName, source)
	if err != nil {
		return nil, nil, err
	}
	defer plain.Close()
	counter := &sqlCounter{driver: plain.Driver(), source: source}
	return sql.OpenDB(counter), counter, nil
}

func (c *sqlCounter) read() sqlCounts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts
}

func (c *sqlCounter) Driver() driver.Driver { return c.driver }

func (c *sqlCounter) Connect(context.Context) (driver.Conn, error) {
	conn, err := c.driver.Open(c.source)
	if err != nil {
		return nil, err
	}
	full, ok := conn.(contextConn)
	if !ok {
		return nil, errors.Join(fmt.Errorf("cannot count on a %T, which lacks methods that take a context", conn), conn.Close())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts.opened++
	c.counts.open++
	c.counts.peak = max(c.counts.peak, c.counts.open)
	return &countedConn{contextConn: full, counter: c}, nil
}

// contextConn is what the connections of pgx and of SQLite have in common.
type contextConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.Pinger
	driver.SessionResetter
}

type countedConn struct {
	contextConn
	counter       *sqlCounter
	inTransaction bool
}

// count reads the SQL, as a transaction need not begin with BeginTx.
func (c *countedConn) count(script string) {
	c.counter.mu.Lock()
	defer c.counter.mu.Unlock()
	c.counter.counts.statements++
	if !c.inTransaction {
		c.counter.counts.transactions++
	}
	for statement := range strings.SplitSeq(strings.ToUpper(script), ";") {
		statement = strings.TrimSpace(statement)
		switch {
		case strings.HasPrefix(statement, "BEGIN"):
			c.inTransaction = true
		case statement == "COMMIT", statement == "ROLLBACK":
			c.inTransaction = false
		}
	}
}

func (c *countedConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	c.count(query)
	return c.contextConn.ExecContext(ctx, query, args)
}

func (c *countedConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	c.count(query)
	return c.contextConn.QueryContext(ctx, query, args)
}

func (c *countedConn) Ping(ctx context.Context) error {
	c.count("")
	return c.contextConn.Ping(ctx)
}

// PrepareContext refuses, so that a store that starts to prepare statements does not seem to run none.
func (c *countedConn) PrepareContext(context.Context, string) (driver.Stmt, error) {
	return nil, errors.New("the benchmark does not count prepared statements; add them to countedConn")
}

func (c *countedConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	tx, err := c.contextConn.BeginTx(ctx, options)
	if err != nil {
		return nil, err
	}
	c.count("BEGIN")
	return countedTx{tx, c}, nil
}

// CheckNamedValue keeps the driver's own conversion of arguments, if it has one.
func (c *countedConn) CheckNamedValue(value *driver.NamedValue) error {
	if checker, ok := c.contextConn.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(value)
	}
	return driver.ErrSkip
}

// IsValid keeps the driver's own say in whether a connection returns to the pool.
func (c *countedConn) IsValid() bool {
	validator, ok := c.contextConn.(driver.Validator)
	return !ok || validator.IsValid()
}

func (c *countedConn) Close() error {
	err := c.contextConn.Close()
	c.counter.mu.Lock()
	defer c.counter.mu.Unlock()
	c.counter.counts.open--
	return err
}

type countedTx struct {
	tx   driver.Tx
	conn *countedConn
}

func (t countedTx) Commit() error {
	t.conn.count("COMMIT")
	return t.tx.Commit()
}

func (t countedTx) Rollback() error {
	t.conn.count("ROLLBACK")
	return t.tx.Rollback()
}
