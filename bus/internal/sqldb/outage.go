package sqldb

import (
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// PostgreSQL's error codes, or their first characters.
const (
	connectionException = "0800"
	protocolViolation   = "08P01"
	notSupported        = "0A000"
	readOnlyTransaction = "25006"
	failedTransaction   = "25P02"
	unknownStatement    = "26000"
	transactionRollback = "40"
	permissionDenied    = "42501"
	duplicateStatement  = "42P05"
	lackOfResources     = "53"
	diskFull            = "53100"
	tooManyConnections  = "53300"
	lockNotAvailable    = "55P03"
	queryCanceled       = "57014"
	shutdown            = "57P0"
)

// IsOutage reports whether a database said that it is down, full or cut off. It
// does not tell which database: for a handler's error, see [DB.CausedByOutage].
func IsOutage(err error) bool {
	switch state := driver.SQLState(err); {
	case errors.Is(err, errReadOnly), errors.Is(err, errFileReplaced), errors.Is(err, errSilent):
		return true
	case state == protocolViolation:
		// PgBouncer gives all its errors this code, which from PostgreSQL means a mistake in the statement.
		return errorContains(err, "no more connections", "connections exceeded", "query_wait_timeout", "client_login_timeout",
			"server conn crashed", "cannot connect", "login has been failing", "shutting down")
	case state != "":
		return state == diskFull || state == tooManyConnections || strings.HasPrefix(state, shutdown) || strings.HasPrefix(state, connectionException)
	}
	return isSQLiteOutage(err)
}

// isSQLiteOutage goes by SQLite's own texts, as its drivers share no method for an
// error's code. Only a driver's error counts, not another error that has the same text.
func isSQLiteOutage(err error) bool {
	switch wrapper := err.(type) { //nolint:errorlint // this is the walk through the wrapped errors
	case nil:
		return false
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(wrapper.Unwrap(), isSQLiteOutage)
	}
	fromDriver := strings.Contains(reflect.TypeOf(err).String(), "sqlite")
	return fromDriver && errorContains(err, "database or disk is full", "disk I/O error") || isSQLiteOutage(errors.Unwrap(err))
}

// IsDisconnect reports whether a connection failed. In a handler's error, that
// need not have been the one to the database, and may be the handler's own doing.
func IsDisconnect(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return network || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) ||
		errors.Is(err, sqldriver.ErrBadConn) || errors.Is(err, sql.ErrConnDone)
}

// pgxConnError is an error of pgx about its connection, such as "conn closed", and not one that the server sent.
type pgxConnError interface {
	error
	SafeToRetry() bool
}

// isReadOnlyError reports whether PostgreSQL said that the connection cannot write. A standby also refuses to read an unlogged table.
func isReadOnlyError(err error) bool {
	state := driver.SQLState(err)
	return state == readOnlyTransaction || state == notSupported && errorContains(err, "during recovery")
}

// isTransient reports whether PostgreSQL failed a statement that may succeed
// in another transaction, as after a serialization failure or a timeout.
func isTransient(err error) bool {
	state := driver.SQLState(err)
	return strings.HasPrefix(state, transactionRollback) || strings.HasPrefix(state, lackOfResources) ||
		state == lockNotAvailable || state == queryCanceled
}

// withAdvice adds what to do to an error that comes from how the app uses its pool or its transaction.
func withAdvice(err error) error {
	if err == nil {
		return nil
	}
	switch state := driver.SQLState(err); {
	case state == unknownStatement, state == duplicateStatement:
		return fmt.Errorf("%w; behind a pooler such as PgBouncer, add default_query_exec_mode=exec to pgx's connection string", err)
	case state == failedTransaction:
		return fmt.Errorf("%w; an earlier statement of this transaction has failed, so return its error, or run it in a savepoint", err)
	case state == "" && errorContains(err, "sql: database is closed", "closed pool"): // database/sql's and pgxpool's words
		return fmt.Errorf("%w; close the database and its pool only after Bus.Stop has returned", err)
	}
	return err
}

func errorContains(err error, phrases ...string) bool {
	text := err.Error()
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}
