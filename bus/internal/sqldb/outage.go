package sqldb

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"strings"
)

// Outage reports whether a database said that it is down, full or cut off. The
// error may come from anywhere, such as a handler.
func Outage(err error) bool {
	if e, ok := errors.AsType[postgresError](err); ok {
		const diskFull, tooManyConnections, shutdown, connection = "53100", "53300", "57P0", "0800"
		state := e.SQLState()
		return state == diskFull || state == tooManyConnections || strings.HasPrefix(state, shutdown) || strings.HasPrefix(state, connection)
	}
	if e, ok := errors.AsType[sqliteError](err); ok {
		// Other libraries have a method Code too, so the text must agree.
		const ioError, full = 10, 13
		code := e.Code() & 0xff
		return (code == ioError || code == full) && strings.Contains(e.Error(), "disk")
	}
	return false
}

// Disconnected reports whether a connection failed. In a handler's error, that
// need not have been the one to the database, and may be the handler's own doing.
func Disconnected(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return network || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) ||
		errors.Is(err, driver.ErrBadConn) || errors.Is(err, sql.ErrConnDone)
}

type postgresError interface {
	error
	SQLState() string
}

type sqliteError interface {
	error
	Code() int
}
