package sqldb

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
	"time"
)

// PostgreSQL's error codes, or their first characters.
const (
	connectionException = "0800"
	protocolViolation   = "08P01"
	notSupported        = "0A000"
	readOnlyTransaction = "25006"
	unknownStatement    = "26000"
	duplicateStatement  = "42P05"
	diskFull            = "53100"
	tooManyConnections  = "53300"
	shutdown            = "57P0"
)

// Outage reports whether a database said that it is down, full or cut off. The
// error may come from anywhere, such as a handler.
func Outage(err error) bool {
	switch state := sqlState(err); {
	case errors.Is(err, errReadOnly), errors.Is(err, errFileReplaced):
		return true
	case state == protocolViolation:
		// PgBouncer gives all its errors this code, which from PostgreSQL means a mistake in the statement.
		return mentions(err, "no more connections", "connections exceeded", "query_wait_timeout", "client_login_timeout",
			"server conn crashed", "cannot connect", "login has been failing", "shutting down")
	case state != "":
		return state == diskFull || state == tooManyConnections || strings.HasPrefix(state, shutdown) || strings.HasPrefix(state, connectionException)
	}
	return sqliteOutage(err)
}

// sqliteOutage goes by SQLite's own texts, as its drivers share no method for an
// error's code. Only a driver's error counts, not another that quotes one.
func sqliteOutage(err error) bool {
	switch wrapper := err.(type) { //nolint:errorlint // this is the walk through the wrapped errors
	case nil:
		return false
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(wrapper.Unwrap(), sqliteOutage)
	}
	fromDriver := strings.Contains(reflect.TypeOf(err).String(), "sqlite")
	return fromDriver && mentions(err, "database or disk is full", "disk I/O error") || sqliteOutage(errors.Unwrap(err))
}

// Disconnected reports whether a connection failed. In a handler's error, that
// need not have been the one to the database, and may be the handler's own doing.
func Disconnected(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return network || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) ||
		errors.Is(err, sqldriver.ErrBadConn) || errors.Is(err, sql.ErrConnDone)
}

// Caused reports whether a handler's error is the database's fault, given when
// the store last found that down. A failed connection may be the handler's own,
// so it counts only just after an outage.
func (db *DB) Caused(ctx context.Context, err error, lastOutage time.Time) (outage bool) {
	defer func() { _ = recover() }() // the error's Unwrap methods may panic
	if db.Dialect == Postgres && (refusedWrite(err) || errors.Is(err, ErrOtherDatabase)) {
		// The handler may have asked for a read-only transaction itself, so only the pool can tell.
		db.discardReadOnly(ctx)
		found := db.readOnlyAt.Load()
		return found != nil && time.Since(*found) < staleConnections
	}
	_, fromPgx := errors.AsType[pgxConnError](err)
	return Outage(err) || time.Since(lastOutage) < staleConnections && (Disconnected(err) || fromPgx)
}

// pgxConnError is an error of pgx about its connection, such as "conn closed", and not one that the server sent.
type pgxConnError interface {
	error
	SafeToRetry() bool
}

// refusedWrite reports whether PostgreSQL said that the connection cannot write. A standby also refuses to read an unlogged table.
func refusedWrite(err error) bool {
	state := sqlState(err)
	return state == readOnlyTransaction || state == notSupported && mentions(err, "during recovery")
}

// withRemedy adds what to do to an error that comes from how the pool was opened.
func withRemedy(err error) error {
	if state := sqlState(err); state == unknownStatement || state == duplicateStatement {
		return fmt.Errorf("%w; behind a pooler such as PgBouncer, add default_query_exec_mode=exec to pgx's connection string", err)
	}
	return err
}

// sqlState returns the code of an error from PostgreSQL, or nothing.
func sqlState(err error) string {
	type postgresError interface {
		error
		SQLState() string
	}
	if e, ok := errors.AsType[postgresError](err); ok {
		return e.SQLState()
	}
	return ""
}

func mentions(err error, phrases ...string) bool {
	text := err.Error()
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}
