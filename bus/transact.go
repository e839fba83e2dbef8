package bus

import (
	"context"
	"database/sql"
	"errors"

	"github.com/plugbus/plugbus/bus/internal/driver"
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
		return errors.New("bus: Transact needs a database, and db is nil")
	}
	return transact(ctx, txSource{pool: db, begin: func(ctx context.Context) (driver.Tx, error) {
		tx, err := db.BeginTx(ctx, nil)
		return driver.NewSQLTx(tx), err
	}}, withSQLTx(fn))
}

// TransactWith is [Transact] for a transaction that you began, with your own
// isolation level or through another library. It takes tx over: it commits it
// if fn returns nil, and otherwise rolls it back. To nest, pass the same tx again:
// Transact and [Once] cannot tell which database tx is on, and refuse to run inside it.
//
// On a durable store, events also follow savepoints that you or that library
// make in tx. Memory and Transact do not see those, and release their events.
func TransactWith(ctx context.Context, tx *sql.Tx, fn func(context.Context, *sql.Tx) error) error {
	if tx == nil {
		return errors.New("bus: TransactWith needs a transaction, and tx is nil")
	}
	return transact(ctx, txSource{given: driver.NewSQLTx(tx)}, withSQLTx(fn))
}

// Once is [Transact] for a handler whose database work must not happen twice.
// If a Once has already committed for this client and event ID, it skips fn and
// returns nil. That covers retries, redrives and replays. A second Once in the
// same handler is skipped too, with a warning in the log, so put all the work in one.
// A CloudEvent from another program is known by its source and its ID together.
func Once(ctx context.Context, db *sql.DB, fn func(context.Context, *sql.Tx) error) error {
	a := scopeOf(ctx).attempt
	switch {
	case a == nil:
		return errOnceOutsideHandler
	case fn == nil:
		return errNoWork
	}
	return Transact(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
		first, err := scopeOf(ctx).tx.transaction.markOnce(ctx)
		if err != nil {
			return err
		}
		second := a.recordOnce(first)
		if second {
			c := a.client()
			c.bus.log.Warn("second Once in one handler skipped; put all the work in one", eventAttrs(c, a.event)...)
		}
		if !first {
			return nil
		}
		return fn(ctx, tx)
	})
}

var (
	errOnceOutsideHandler = errors.New("bus: Once needs the context of a running handler, to know the event; elsewhere use Transact, and in a test bustest.Deliver")
	errNoWork             = errors.New("bus: a transaction needs a function to run, and fn is nil")
)

// withSQLTx adapts the user's function. The rest of this package sees only a driver.Tx.
func withSQLTx(fn func(context.Context, *sql.Tx) error) txFunc {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, tx driver.Tx) error { return fn(ctx, tx.(driver.SQLTx).Tx) }
}
