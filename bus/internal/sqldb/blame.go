package sqldb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// An error does not say which database it is from. So a handler's error that
// reports an outage is excused only if the store finds the same fault in its own.

// How much a database must be able to write, not to count as full. SQLite has given back the room that the
// failed transaction took. A server has not, and it also sends what the test writes to its standbys.
const fileTestSize, serverTestSize = 8 << 20, 256 << 10

// diagnosis is what the store remembers of its tests for faults.
type diagnosis struct {
	mu         sync.Mutex // lets one test run at a time, and guards the rest
	diskOKAt   time.Time
	terminated int64 // the server's count of sessions that were ended, as last read
}

// noteOutage returns the error, which must be from this database, and records the time if it reports an outage.
func (db *DB) noteOutage(err error) error {
	if err != nil && IsOutage(err) {
		db.outageAt.Store(new(time.Now()))
	}
	return err
}

func recent(at *time.Time) bool { return at != nil && time.Since(*at) < outageGrace }

// CausedByOutage reports whether a handler's error is the database's fault, given when
// the store last found that down. A failed connection may be the handler's own,
// so it counts only just after an outage.
func (db *DB) CausedByOutage(ctx context.Context, err error, lastOutage time.Time) (outage bool) {
	defer func() { _ = recover() }() // the error's Unwrap methods may panic
	if db.Has("EndIfReadOnly") && (isReadOnlyError(err) || errors.Is(err, ErrOtherDatabase)) {
		// The handler may have asked for a read-only transaction itself, so only the pool can tell.
		db.discardReadOnly(ctx)
		return recent(db.readOnlyAt.Load())
	}
	if IsOutage(err) {
		return recent(&lastOutage) || db.hasFault(ctx, err)
	}
	_, fromPgx := errors.AsType[pgxConnError](err)
	return (IsDisconnect(err) || fromPgx) && recent(&lastOutage)
}

// hasFault reports whether this database has just had an outage, or has the fault that the error reports.
func (db *DB) hasFault(ctx context.Context, reported error) bool {
	db.diagnosis.mu.Lock()
	defer db.diagnosis.mu.Unlock()
	if replaced, _ := db.fileReplaced(); replaced || recent(db.outageAt.Load()) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, diagnosisTimeout)
	defer cancel()
	var found bool
	switch state := driver.SQLState(reported); {
	case (state == "") != db.OneWriter: // it is from another kind of database
	case state == "" || state == diskFull:
		found = db.isFull(ctx)
	case strings.HasPrefix(state, shutdown):
		found = db.endedSessions(ctx) || db.refusesConnections(ctx)
	case state == tooManyConnections && db.Layered:
		found = db.atConnectionLimit(ctx)
	default:
		found = db.refusesConnections(ctx)
	}
	if found {
		db.outageAt.Store(new(time.Now()))
	}
	return found
}

var errTestPassed = errors.New("the test has passed, so its transaction rolls back")

// isFull writes for a test, as a disk with no room for a handler's rows may have some for the store's.
func (db *DB) isFull(ctx context.Context) bool {
	if time.Since(db.diagnosis.diskOKAt) < diskTestEvery {
		return false
	}
	size := serverTestSize
	if db.OneWriter {
		size = fileTestSize
	}
	filler := make([]byte, size)
	_, _ = rand.Read(filler) // cannot fail; zeros would be compressed
	err := db.Write(ctx, func(tx Session) error {
		if err := tx.Insert("InsertRelay", Values{{0, rand.Text(), filler}}); err != nil {
			return err
		}
		return errTestPassed
	})
	if isDown(ctx, err) {
		return true
	}
	db.diagnosis.diskOKAt = time.Now()
	return false
}

// endedSessions reports whether an administrator has ended a session of this database since the last look.
func (db *DB) endedSessions(ctx context.Context) bool {
	before := db.diagnosis.terminated
	err := db.countEndedSessions(ctx)
	if err == nil && db.diagnosis.terminated == before {
		time.Sleep(sessionExitTime) // a session is counted only after it has sent its error
		err = db.countEndedSessions(ctx)
	}
	return isDown(ctx, err) || db.diagnosis.terminated != before
}

func (db *DB) countEndedSessions(ctx context.Context) error {
	if !db.Has("CountEndedSessions") {
		return nil
	}
	return db.OnPool(ctx).Row("CountEndedSessions").Scan(&db.diagnosis.terminated)
}

// atConnectionLimit asks the server, as a layered pool does not tell how many connections to take before it opens one.
func (db *DB) atConnectionLimit(ctx context.Context) bool {
	atLimit, err := db.OnPool(ctx).Bool("AtConnectionLimit")
	return atLimit || isDown(ctx, err)
}

// refusesConnections takes the idle connections and one more, as a server that is out of them still serves those that are open.
func (db *DB) refusesConnections(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, discardTimeout)
	defer cancel()
	var conn *sql.Conn
	for left := db.Pool.Stats().OpenConnections + 1; left > 0 && !db.PoolIsBusy(); left-- {
		before := db.Pool.Stats()
		next, err := db.Pool.Conn(ctx)
		if err != nil {
			return ctx.Err() == nil
		}
		defer next.Close() // only at the end, or the pool would hand out the same one again
		conn = next
		// Others return connections meanwhile, so only a pool that has grown has asked the server for one.
		if before.Idle == 0 && db.Pool.Stats().OpenConnections > before.OpenConnections {
			break
		}
	}
	// A pooler takes connections although it has no server for them, and then keeps their statements waiting.
	return conn != nil && ctx.Err() == nil && Conn{db, conn}.CheckWritable(ctx) != nil
}

// isDown reports whether a test's error is an outage. Running out of time is none, as the pool may be busy.
func isDown(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && (IsOutage(err) || IsDisconnect(err))
}
