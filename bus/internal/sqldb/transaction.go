package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Lock is held by a transaction, against all processes on the same tables, until
// it ends. SQLite has one writer, so there every Write holds all of them.
type Lock int

// The locks, in the order in which to take them.
const (
	// LockOutbox lets one process at a time take events out of the outbox.
	LockOutbox Lock = iota
	// LockQueues keeps all holders of ShareQueues out.
	LockQueues
	// ShareQueues is for changing the queued events of a process's own claims.
	ShareQueues
	// LockClaims lets one process at a time change leases and claims.
	LockClaims
)

// lockSpace is the first number of each advisory lock, and spells "plug".
const lockSpace = "1886156135"

// takeLock returns the statement for a lock. Its numbers are part of the stored format.
func (db *DB) takeLock(lock Lock) string {
	number := [...]int{LockOutbox: 1, LockQueues: 2, ShareQueues: 2, LockClaims: 3}[lock]
	function := "pg_advisory_xact_lock"
	if lock == ShareQueues {
		function += "_shared"
	}
	return fmt.Sprintf("SELECT %s(%s, %d);", function, lockSpace, db.instance.Load().lockBase+number)
}

// IdleLimit is an expression with which PostgreSQL ends the transaction of a
// frozen process, whose locks would otherwise hold up the others for ever.
const IdleLimit = `set_config('idle_in_transaction_session_timeout', '10s', true)`

// Queue tables swing between empty and huge faster than their statistics, and a
// plan cached for an empty one would scan it whole. So only indexes are
// allowed, and those that give the order are preferred. One plan then serves all calls.
const beginPostgres = `BEGIN ISOLATION LEVEL READ COMMITTED; SELECT ` + IdleLimit + `,
	set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
	set_config('enable_sort', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true);`

const rollbackLimit = 5 * time.Second

// Write runs fn in a transaction of the store's own, and commits if it returns nil.
func (db *DB) Write(ctx context.Context, fn func(Session) error, locks ...Lock) error {
	return db.WithConn(ctx, func(conn *sql.Conn) error { return db.WriteOn(ctx, conn, fn, locks...) })
}

// WriteOn is Write on a connection from [DB.WithConn].
func (db *DB) WriteOn(ctx context.Context, conn *sql.Conn, fn func(Session) error, locks ...Lock) error {
	begin := beginPostgres
	for _, lock := range locks {
		begin += db.takeLock(lock)
	}
	return db.transact(ctx, conn, db.Pick(`BEGIN IMMEDIATE`, begin), fn)
}

// Read runs queries that must use indexes. They need not see one snapshot, but
// they do all see one instance of the database.
func (db *DB) Read(ctx context.Context, fn func(Session) error) error {
	return db.WithConn(ctx, func(conn *sql.Conn) error { return db.transact(ctx, conn, db.Pick(`BEGIN`, beginPostgres), fn) })
}

// transact begins with plain SQL, as database/sql can ask neither for SQLite's
// write lock nor for settings and locks in the same round trip.
func (db *DB) transact(ctx context.Context, conn *sql.Conn, begin string, fn func(Session) error) error {
	s := db.On(ctx, driver.SQL{On: conn})
	err := s.Exec(begin)
	if err == nil {
		err = fn(s)
	}
	if err == nil {
		err = s.Exec(`COMMIT`)
	}
	if err != nil {
		db.rollBack(ctx, conn)
	}
	return err
}

// rollBack makes sure that no open transaction goes back to the user's pool.
func (db *DB) rollBack(ctx context.Context, conn *sql.Conn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackLimit)
	defer cancel()
	// SQLite refuses only when it has rolled back by itself.
	if _, err := conn.ExecContext(ctx, `ROLLBACK`); err != nil && db.Dialect == Postgres {
		discard(conn)
	}
}
