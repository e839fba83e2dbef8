package sqldb

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

var errReadOnly = errors.New("the database is read-only, as a standby is; the store replaces such connections until one can write")

// assumedIdle is how many idle connections a layered pool is taken to have. It is
// small, as each one too many is newly opened, and on a standby is read-only too.
const assumedIdle = 4

// Conn is one of the pool's connections, for the length of a call of [DB.WithConn].
type Conn struct {
	db   *DB
	conn *sql.Conn
}

// Session returns a session on the connection, outside any transaction.
func (c Conn) Session(ctx context.Context) Session {
	return Session{DB: c.db, ctx: ctx, on: driver.SQL{On: c.conn}}
}

// WithConn runs fn on one of the pool's connections. If that turns out to be
// read-only, it closes all such connections, so that the next call can write.
func (db *DB) WithConn(ctx context.Context, fn func(Conn) error) error {
	if err := db.reopenIfReplaced(ctx); err != nil {
		return err
	}
	conn, err := db.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if replaced, _ := db.fileReplaced(); replaced { // during the wait for the connection
		return db.noteOutage(errFileReplaced)
	}
	err = fn(Conn{db, conn})
	if !isReadOnlyError(err) {
		return err
	}
	db.discardIfReadOnly(ctx, conn)
	db.discardReadOnly(ctx)
	return fmt.Errorf("%w: %w", errReadOnly, err)
}

// connect takes a connection from the pool. The pool may test an idle one first, and
// wait for ever if that is silent, so each try has a limit, which grows for a server that is slow.
func (db *DB) connect(ctx context.Context) (*sql.Conn, error) {
	defer db.gate.beginStoreWork().Add(-1)
	if !db.canGoSilent() {
		conn, err := db.Pool.Conn(ctx)
		return conn, withAdvice(err)
	}
	began := time.Now()
	for limit := answerTimeout; ; limit = min(2*limit, maxConnectTimeout) {
		end := time.Now().Add(limit)
		try, cancel := context.WithDeadline(ctx, end)
		conn, err := db.Pool.Conn(try)
		cancel()
		if err == nil || ctx.Err() != nil || time.Now().Before(end) {
			return conn, db.noteOutage(withAdvice(err))
		}
		db.watchdog.suspect.Store(true)
		db.gate.noteStarved()
		db.warnOfWait(time.Since(began))
	}
}

// warnOfWait logs a long wait for a connection. If transactions that wait for the
// store have taken the whole pool, no call fails, so nothing else would be logged.
func (db *DB) warnOfWait(waited time.Duration) {
	last := db.warnedOfWaitAt.Load()
	due := waited >= longConnectWait && (last == nil || time.Since(*last) >= warnOfWaitEvery)
	if !due || db.log == nil || !db.warnedOfWaitAt.CompareAndSwap(last, new(time.Now())) {
		return
	}
	db.log.Warn("the store gets no database connection, as the pool is used up or the server does not answer; "+
		"in a transaction, Publish needs a second connection unless it has the context that Transact or Join gave, "+
		"and so does a query on the pool", "waited", waited.Round(time.Second))
}

func (db *DB) idleConnections() int {
	if db.Layered {
		return assumedIdle
	}
	return db.Pool.Stats().Idle
}

// discardReadOnly closes the idle connections that cannot write. After a
// failover they may lead to a standby for ever, while new ones reach the primary.
func (db *DB) discardReadOnly(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, discardTimeout)
	defer cancel()
	for left := db.idleConnections(); left > 0 && db.idleConnections() > 0; left-- {
		conn, err := db.Pool.Conn(ctx)
		if err != nil {
			return
		}
		defer conn.Close() // only at the end, or the pool would hand out the same one again
		discarded := db.discardIfReadOnly(ctx, conn)
		if db.Layered && !discarded {
			return
		}
	}
}

// discardIfReadOnly closes a connection that cannot write, on the server too.
func (db *DB) discardIfReadOnly(ctx context.Context, conn *sql.Conn) (discarded bool) {
	err := db.On(ctx, driver.SQL{On: conn}).Row("EndIfReadOnly").Scan(new(bool))
	if errors.Is(err, sql.ErrNoRows) || ctx.Err() != nil {
		return false
	}
	db.readOnlyAt.Store(new(time.Now()))
	discard(conn)
	return true
}

// discard closes the connection for good, where Close would give it back to the pool.
func discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return sqldriver.ErrBadConn }) // Raw only returns this error again
}
