package driver

import (
	"context"
	"database/sql"
	"errors"
	"reflect"
)

// Executor runs SQL on a pool, a connection or a transaction, whichever
// database library that comes from.
type Executor interface {
	Exec(ctx context.Context, statement string, args ...any) (rowsAffected int64, err error)
	Query(ctx context.Context, query string, args ...any) (Rows, error)
}

// Rows is the result of a query. Its methods are those of [sql.Rows].
type Rows interface {
	Next() bool
	Scan(into ...any) error
	Err() error
	Close() error
}

// Tx is the app's transaction.
type Tx interface {
	Executor
	Commit(context.Context) error
	Rollback(context.Context) error
	// ID is equal for two values that stand for the same open transaction.
	ID() any
	// Concurrent reports whether several goroutines may run statements at the same time.
	Concurrent() bool
}

// Pool is the handle, such as a *sql.DB, that a Tx was begun on. It is a pointer, and is only compared.
type Pool any

// PoolID is equal for two units of work whose transactions are from one pool, or zero if that is unknown.
func (w *UnitOfWork) PoolID() uintptr {
	if w.Pool != nil {
		return PoolID(w.Pool)
	}
	// database/sql has no call for a transaction's pool. If it renames this field, the pool is unknown, and tests fail.
	wrapper, _ := w.Tx.(SQLTx)
	if tx, ok := wrapper.Tx.(*sql.Tx); ok {
		if pool := reflect.ValueOf(tx).Elem().FieldByName("db"); pool.Kind() == reflect.Pointer {
			return pool.Pointer()
		}
	}
	return 0
}

// PoolID is [UnitOfWork.PoolID] for the pool's transactions.
func PoolID(pool Pool) uintptr { return reflect.ValueOf(pool).Pointer() }

// SQL is the Executor for a *sql.DB, a *sql.Conn or a *sql.Tx.
type SQL struct{ On sqlExecutor }

type sqlExecutor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Exec implements Executor.
func (s SQL) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	result, err := s.On.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	n, _ := result.RowsAffected() // some drivers have no count for a statement such as SAVEPOINT
	return n, nil
}

// Query implements Executor.
func (s SQL) Query(ctx context.Context, query string, args ...any) (Rows, error) {
	return s.On.QueryContext(ctx, query, args...)
}

// SQLTx is the Tx for database/sql.
type SQLTx struct {
	SQL
	Tx sqlTx
}

// sqlTx is a *sql.Tx, or a library's transaction that hides one. Its value can be compared.
type sqlTx interface {
	sqlExecutor
	Commit() error
	Rollback() error
}

// NewSQLTx returns the Tx for tx.
func NewSQLTx(tx sqlTx) SQLTx { return SQLTx{SQL{tx}, tx} }

// Commit implements Tx.
func (t SQLTx) Commit(context.Context) error { return t.Tx.Commit() }

// Rollback implements Tx.
func (t SQLTx) Rollback(context.Context) error { return t.Tx.Rollback() }

// Ended reports, without a round trip, whether a *sql.Tx has been committed or rolled back.
func (t SQLTx) Ended() bool {
	tx, ok := t.Tx.(*sql.Tx)
	// An open transaction refuses a statement that is not of its pool with another error.
	return ok && errors.Is(tx.Stmt(new(sql.Stmt)).Close(), sql.ErrTxDone)
}

// ID implements Tx.
func (t SQLTx) ID() any { return t.Tx }

// Concurrent implements Tx.
func (SQLTx) Concurrent() bool { return true }

// SQLState returns the code of an error from PostgreSQL, whichever library made it, or else "".
func SQLState(err error) string {
	type postgresError interface {
		error
		SQLState() string
	}
	if e, ok := errors.AsType[postgresError](err); ok {
		return e.SQLState()
	}
	// bun's pgdriver gives only the fields of the server's message, where C is the code.
	type fieldsError interface {
		error
		Field(byte) string
	}
	if e, ok := errors.AsType[fieldsError](err); ok {
		return e.Field('C')
	}
	return ""
}
