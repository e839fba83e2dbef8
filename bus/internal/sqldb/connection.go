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

// hiddenPerRound is how many connections discardReadOnly takes if it cannot count
// them. It is small, as on a standby each new one is read-only too.
const hiddenPerRound = 4

// Conn is one of the pool's connections, for the length of a call of [DB.WithConn].
type Conn struct {
	db   *DB
	conn *sql.Conn
}

// Session returns a session on the connection, outside any transaction.
func (c Conn) Session(ctx context.Context) Session { return c.db.On(ctx, driver.SQL{On: c.conn}) }

// WithConn runs fn on one of the pool's connections. If that turns out to be
// read-only, it closes all such connections, so that the next call can write.
func (db *DB) WithConn(ctx context.Context, fn func(Conn) error) error {
	if err := db.reopenIfReplaced(ctx); err != nil {
		return err
	}
	conn, err := db.Pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = fn(Conn{db, conn})
	if !isReadOnlyError(err) {
		return err
	}
	db.discardIfReadOnly(ctx, conn)
	db.discardReadOnly(ctx)
	return fmt.Errorf("%w: %w", errReadOnly, err)
}

// discardReadOnly closes the idle connections that cannot write. After a
// failover they may lead to a standby for ever, while new ones reach the primary.
func (db *DB) discardReadOnly(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, discardTimeout)
	defer cancel()
	pool := db.Pool.Stats()
	left := pool.Idle
	// A pool that keeps none may stand on another, such as pgx's, whose idle connections it does not count.
	hidden := pool.Idle == 0 && pool.MaxOpenConnections == 0
	if hidden {
		left = hiddenPerRound
	}
	for ; left > 0 && (hidden || db.Pool.Stats().Idle > 0); left-- {
		conn, err := db.Pool.Conn(ctx)
		if err != nil {
			return
		}
		defer conn.Close() // only at the end, or the pool would hand out the same one again
		discarded := db.discardIfReadOnly(ctx, conn)
		if hidden && !discarded {
			return
		}
	}
}

// discardIfReadOnly closes a connection that cannot write, on the server too.
func (db *DB) discardIfReadOnly(ctx context.Context, conn *sql.Conn) (discarded bool) {
	err := Conn{db, conn}.Session(ctx).Row("EndIfReadOnly").Scan(new(bool))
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
