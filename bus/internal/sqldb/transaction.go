package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/seam"
)

// Lock is held by a transaction, against all processes, until it ends. SQLite
// has one writer, so there every Write holds all of them.
type Lock string

// The locks, in the order in which to take them. The first number spells "plug".
const (
	// LockOutbox lets one process at a time take events out of the outbox.
	LockOutbox Lock = `SELECT pg_advisory_xact_lock(1886156135, 1);`
	// LockQueues keeps all holders of ShareQueues out.
	LockQueues Lock = `SELECT pg_advisory_xact_lock(1886156135, 2);`
	// ShareQueues is for changing the queued events of a process's own claims.
	ShareQueues Lock = `SELECT pg_advisory_xact_lock_shared(1886156135, 2);`
	// LockClaims lets one process at a time change leases and claims.
	LockClaims Lock = `SELECT pg_advisory_xact_lock(1886156135, 3);`
)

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
	conn, err := db.Pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return db.WriteOn(ctx, conn, fn, locks...)
}

// WriteOn is Write on a connection that the caller has. It begins with plain
// SQL, as database/sql can ask neither for SQLite's write lock nor for settings
// and locks in the same round trip.
func (db *DB) WriteOn(ctx context.Context, conn *sql.Conn, fn func(Session) error, locks ...Lock) error {
	begin := beginPostgres
	for _, lock := range locks {
		begin += string(lock)
	}
	s := db.On(ctx, conn)
	err := s.Exec(db.Pick(`BEGIN IMMEDIATE`, begin))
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
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
}

// Read runs queries that must use indexes. They need not see one snapshot.
func (db *DB) Read(ctx context.Context, fn func(Session) error) error {
	if db.Dialect == SQLite {
		return fn(db.On(ctx, db.Pool))
	}
	return db.Write(ctx, fn)
}

// identityQuery tells databases apart. A copy has the token, but not the name.
func (db *DB) identityQuery() string {
	name := db.Pick(`(SELECT file FROM pragma_database_list WHERE name = 'main')`, `current_database() || current_setting('transaction_read_only')`)
	return `SELECT token || ` + name + ` FROM plugbus_schema WHERE version = 1`
}

// ErrOtherDatabase is the error of [DB.Check].
var ErrOtherDatabase = errors.New("bus: the transaction is read-only or not on the store's database, so it cannot be atomic with events; use the database that the store was opened on")

// Check returns ErrOtherDatabase unless the work's transaction can write to
// this database, and leaves that transaction usable. Work that already has
// events or a mark has passed before, and costs no query.
func (db *DB) Check(ctx context.Context, work *seam.Work) error {
	if work.DB == db.Pool || len(work.Events) > 0 || work.Once {
		return nil
	}
	s := db.On(ctx, work.Tx)
	if err := s.Exec(`SAVEPOINT plugbus_check`); err != nil {
		return fmt.Errorf("bus: checking the transaction's database: %w", err)
	}
	var identity string
	if s.Row(db.identityQuery()).Scan(&identity) != nil {
		if err := s.Exec(`ROLLBACK TO SAVEPOINT plugbus_check`); err != nil {
			return fmt.Errorf("bus: checking the transaction's database: %w", err)
		}
	}
	if err := s.Exec(`RELEASE SAVEPOINT plugbus_check`); err != nil {
		return fmt.Errorf("bus: checking the transaction's database: %w", err)
	}
	if identity != db.identity {
		return ErrOtherDatabase
	}
	return nil
}
