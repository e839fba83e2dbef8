package bus

import (
	"context"
	"database/sql"
	"errors"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// Transact runs fn in a transaction on db, and commits if it returns nil. What
// fn publishes with its context is released by that commit, and otherwise never.
// Within another Transact on the same db it is a savepoint, and those of one
// transaction run one at a time. On another db it commits by itself.
//
// On a durable store the events are written in the transaction, so publishing
// fails unless db is the store's database. A transaction publishes to one bus.
func Transact(ctx context.Context, db *sql.DB, fn func(context.Context, *sql.Tx) error) error {
	if db == nil {
		return errNilDatabase
	}
	return txscope.Transact(ctx, sqlSource(db), withSQLTx(fn))
}

// TransactWith is [Transact] for a transaction that you began, as with your own
// isolation level. It takes tx over: it commits it if fn returns nil, and otherwise
// rolls it back; to end it yourself, use [Join]. To nest, pass the same tx again:
// Transact and [Once] cannot tell which database tx is on, and refuse to run inside it.
//
// On a durable store, events also follow savepoints that you or your library
// make in tx. Memory and Transact do not see those, and release their events.
func TransactWith(ctx context.Context, tx *sql.Tx, fn func(context.Context, *sql.Tx) error) error {
	if tx == nil {
		return errors.New("bus: TransactWith needs a transaction, and tx is nil")
	}
	return txscope.Transact(ctx, txscope.Source{Given: driver.NewSQLTx(tx)}, withSQLTx(fn))
}

// Once is [Transact] for a handler whose database work must not happen twice.
// If a Once has already committed for this client and event ID, it skips fn and
// returns nil. That covers retries, redrives and replays. A second Once in the
// same handler is skipped too, with a warning in the log, so put all the work in one.
// A CloudEvent from another program is known by its source and its ID together.
func Once(ctx context.Context, db *sql.DB, fn func(context.Context, *sql.Tx) error) error {
	if db == nil {
		return errNilDatabase
	}
	return txscope.Once(ctx, sqlSource(db), withSQLTx(fn))
}

// MarkOnce is [Once] for a transaction that is already open, as inside [Join].
// It marks the handler's event as done in that transaction. If the event has a
// mark already, or after an error, it returns false, and you skip the work:
//
//	if first, err := bus.MarkOnce(ctx); !first {
//		return err
//	}
func MarkOnce(ctx context.Context) (first bool, err error) { return txscope.MarkOnce(ctx) }

var errNilDatabase = errors.New("bus: Transact needs a database, and db is nil")

func sqlSource(db *sql.DB) txscope.Source {
	return txscope.Source{Pool: db, Begin: func(ctx context.Context) (driver.Tx, error) {
		tx, err := db.BeginTx(ctx, nil)
		return driver.NewSQLTx(tx), err
	}}
}

// withSQLTx adapts the user's function, as package txscope sees only a driver.Tx.
func withSQLTx(fn func(context.Context, *sql.Tx) error) txscope.Func {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, tx driver.Tx) error { return fn(ctx, tx.(driver.SQLTx).Tx.(*sql.Tx)) }
}
