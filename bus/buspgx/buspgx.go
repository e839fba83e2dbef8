package buspgx

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// Transact runs fn in a transaction on the pool, and commits if it returns nil.
// What fn publishes with its context is released by that commit, and otherwise
// never. Within another Transact on the same pool it is a savepoint. Events also
// follow the savepoints of the Begin method of its pgx.Tx.
//
// Name fn's context ctx, so that it hides the outer one: an event that is
// published with the outer context does not wait for the commit. fn must not
// call Commit or Rollback. For other pgx.TxOptions, use [Join].
//
// On a durable store the events are written in the transaction, so one that has
// published fails unless the pool is on the store's database.
func Transact(ctx context.Context, pool *pgxpool.Pool, fn func(context.Context, pgx.Tx) error) error {
	if pool == nil {
		return errNilPool
	}
	return txscope.Transact(ctx, source(pool), withPgxTx(fn))
}

// Once is [Transact] for a handler whose database work must not happen twice.
// If a Once, of this package or of package bus, has already committed for this
// client and event ID, it skips fn and returns nil.
func Once(ctx context.Context, pool *pgxpool.Pool, fn func(context.Context, pgx.Tx) error) error {
	if pool == nil {
		return errNilPool
	}
	return txscope.Once(ctx, source(pool), withPgxTx(fn))
}

// Join is bus.Join for a pgx.Tx that somebody else begins and ends:
//
//	return buspgx.Join(ctx, func(ctx context.Context, within buspgx.Within) error {
//		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
//			return within(tx, func() error { return placeOrder(ctx, tx) })
//		})
//	})
//
// Outside a handler, code that calls Begin and defers Rollback can stay as it is,
// and join only to publish and commit:
//
//	return buspgx.Join(ctx, func(ctx context.Context, within buspgx.Within) error {
//		if err := within(tx, func() error { return placed.Publish(ctx, order) }); err != nil {
//			return err
//		}
//		return tx.Commit(ctx)
//	})
//
// Commit after within, and never in its work: a durable store writes the events
// when the work has returned, so the rows would commit without them.
//
// On a durable store, Publish runs a statement in that transaction. So, as for
// any other use of it, keep to one goroutine at a time, and first close its rows
// and batch results.
func Join(ctx context.Context, transact func(ctx context.Context, within Within) error) error {
	if transact == nil {
		return txscope.Join(ctx, nil)
	}
	return txscope.Join(ctx, func(ctx context.Context, within txscope.Within) error {
		return transact(ctx, func(tx pgx.Tx, work func() error) error {
			if tx == nil {
				return within(nil, work)
			}
			return within(storeTx{tx}, work)
		})
	})
}

// Within is bus.Within for a pgx.Tx.
type Within func(tx pgx.Tx, work func() error) error

var errNilPool = errors.New("buspgx: a transaction needs a pool, and it is nil")

func source(pool *pgxpool.Pool) txscope.Source {
	size := func() int { return int(pool.Stat().MaxConns()) }
	return txscope.Source{Pool: pool, Size: size, Begin: func(ctx context.Context) (driver.Tx, error) {
		tx, err := pool.Begin(ctx)
		return storeTx{tx}, err
	}}
}

// withPgxTx adapts the user's function, as package txscope sees only a driver.Tx.
func withPgxTx(fn func(context.Context, pgx.Tx) error) txscope.Func {
	if fn == nil {
		return nil
	}
	return func(ctx context.Context, tx driver.Tx) error { return fn(ctx, appTx{tx.(storeTx).tx, ctx}) }
}
