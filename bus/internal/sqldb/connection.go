package sqldb

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"time"
)

const (
	// discardLimit bounds one round of closing the pool's unusable connections.
	discardLimit = time.Second
	// staleConnections is how long after an outage a pool may still hand out connections that it has ruined.
	staleConnections = 10 * time.Second
)

var errReadOnly = errors.New("the database is read-only, as a standby is; the store replaces such connections until one can write")

// WithConn runs fn, which writes, on one of the pool's connections.
func (db *DB) WithConn(ctx context.Context, fn func(*sql.Conn) error) error {
	if err := db.followFile(ctx); err != nil {
		return err
	}
	conn, err := db.Pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = fn(conn)
	if !refusedWrite(err) {
		return err
	}
	db.discardIfReadOnly(ctx, conn)
	db.discardReadOnly(ctx)
	return fmt.Errorf("%w: %w", errReadOnly, err)
}

// readOnly is an SQL condition: the transaction cannot write.
func (db *DB) readOnly() string {
	return db.Pick(`FALSE`, `current_setting('transaction_read_only') = 'on'`)
}

// discardReadOnly closes the idle connections that cannot write. After a
// failover they may lead to a standby for ever, while new ones reach the primary.
func (db *DB) discardReadOnly(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, discardLimit)
	defer cancel()
	for left := db.Pool.Stats().Idle; left > 0 && db.Pool.Stats().Idle > 0; left-- {
		conn, err := db.Pool.Conn(ctx)
		if err != nil {
			return
		}
		defer conn.Close() // only at the end, or the pool would hand out the same one again
		db.discardIfReadOnly(ctx, conn)
	}
}

// discardIfReadOnly has the server end its side too. Behind a pooler, or a pool
// of the driver's own, closing this side would leave that in use.
func (db *DB) discardIfReadOnly(ctx context.Context, conn *sql.Conn) {
	err := conn.QueryRowContext(ctx, `SELECT pg_terminate_backend(pg_backend_pid()) WHERE `+db.readOnly()).Scan(new(bool))
	if errors.Is(err, sql.ErrNoRows) || ctx.Err() != nil {
		return
	}
	db.readOnlyAt.Store(new(time.Now()))
	discard(conn)
}

// discard closes the connection for good, where Close would give it back to the pool.
func discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return sqldriver.ErrBadConn }) // returns that error
}
