package bus

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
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
	return transact(ctx, db, nil, fn)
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
	return transact(ctx, nil, tx, fn)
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
		first, err := scopeOf(ctx).level.tx.markOnce(ctx)
		if err != nil {
			return err
		}
		if a.noteOnce(first) {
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

// transact runs fn in the transaction given, or in one on db.
func transact(ctx context.Context, db *sql.DB, own *sql.Tx, fn func(context.Context, *sql.Tx) error) error {
	s := scopeOf(ctx)
	l := &level{Context: ctx, enclosing: s.level, attempt: s.attempt}
	outer, err := s.level.findOpen(db, own)
	if own != nil && outer == nil {
		defer own.Rollback() //nolint:errcheck // fails only if the transaction has already ended
	}
	if outer != nil {
		l.tx, l.depth = outer.tx, outer.depth+1
	} else if err == nil {
		l.tx, err = newTransaction(s)
	}
	switch {
	case err != nil:
		return err
	case fn == nil:
		return errNoWork
	case ctx.Err() != nil:
		return fmt.Errorf("bus: beginning a transaction: %w", ctx.Err())
	case outer != nil:
		return l.runSavepoint(fn)
	case own != nil:
		l.tx.work.Tx = own
		return l.runOutermost(fn, func() bool { return ctx.Err() == nil })
	}

	// The context may end the transaction only until the commit begins. A commit
	// cut off halfway may still succeed, and its events would be lost.
	untilCommit, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	detach := context.AfterFunc(ctx, cancel)
	defer detach()
	tx, err := db.BeginTx(untilCommit, nil)
	if err != nil {
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return fmt.Errorf("bus: beginning a transaction: %w", err)
	}
	defer tx.Rollback() //nolint:errcheck // fails only if the transaction has already ended
	l.tx.work.Tx, l.tx.work.DB = tx, db
	return l.runOutermost(fn, detach)
}
