package buspgx

import (
	"context"
	"database/sql"
	"errors"
	"reflect"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// rollbackTimeout bounds a rollback on a connection that has gone silent. pgx then closes it.
const rollbackTimeout = 5 * time.Second

// storeTx is a pgx.Tx as the bus and its store see it. It implements driver.Tx.
type storeTx struct{ tx pgx.Tx }

func (t storeTx) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	tag, err := t.tx.Exec(ctx, statement, args...)
	return tag.RowsAffected(), explainClosed(err)
}

func (t storeTx) Query(ctx context.Context, query string, args ...any) (driver.Rows, error) {
	result, err := t.tx.Query(ctx, query, args...)
	return rows{result}, explainClosed(err)
}

func (t storeTx) Commit(ctx context.Context) error { return explainClosed(t.tx.Commit(ctx)) }

// explainClosed names the usual cause of pgx.ErrTxClosed: a line that is left over from code that ended its own transaction.
func explainClosed(err error) error {
	if errors.Is(err, pgx.ErrTxClosed) {
		return closedError{err}
	}
	return err
}

// closedError is also a sql.ErrTxDone, for the packages that do not import pgx.
type closedError struct{ cause error }

func (e closedError) Error() string {
	return e.cause.Error() + "; the work inside Transact, Once or within must not call Commit or Rollback, nor defer them"
}

func (e closedError) Unwrap() []error { return []error{e.cause, sql.ErrTxDone} }

func (t storeTx) Rollback(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, rollbackTimeout)
	defer cancel()
	return t.tx.Rollback(ctx)
}

// Abandon ends the transaction while another goroutine may be using it. Unlike database/sql, pgx does not when its context ends.
func (t storeTx) Abandon() { _ = t.tx.Conn().PgConn().Conn().Close() }

// ID is the connection, as pgx has another Tx for each savepoint.
func (t storeTx) ID() any { return t.tx.Conn() }

// IsSavepoint goes by the type, as neither pgx nor PostgreSQL has a call that tells.
func (t storeTx) IsSavepoint() bool {
	_, ours := t.tx.(savepoint)
	return ours || reflect.TypeOf(t.tx).String() == "*pgx.dbSimulatedNestedTx"
}

func (storeTx) Concurrent() bool { return false }

type rows struct{ pgx.Rows }

func (r rows) Close() error {
	r.Rows.Close()
	return r.Err()
}
