package bus

import (
	"context"
	"database/sql"
	"reflect"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// Join ties events to a transaction that somebody else begins and ends, such as
// an ORM or your own unit of work. transact begins it, passes it to within along with
// the work, and ends it. It returns nil if it has committed, and otherwise an error:
//
//	return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
//		return db.RunInTx(ctx, nil, func(ctx context.Context, tx bun.Tx) error {
//			return within(tx, func() error { return placeOrder(ctx, tx) })
//		})
//	})
//
// What the work publishes with that context, or one derived from it, is held as
// in [Transact] and keeps the same order. Outside the work, the context refuses to
// publish. It ends when Join returns, or with the caller's unless the commit has begun.
//
// To nest, call Join again with the same transaction. In a handler, [MarkOnce]
// makes the work happen once. Savepoints that the library makes outside a nested
// Join are followed as in [TransactWith].
func Join(ctx context.Context, transact func(ctx context.Context, within Within) error) error {
	if transact == nil {
		return txscope.Join(ctx, nil)
	}
	return txscope.Join(ctx, func(ctx context.Context, within txscope.Within) error {
		return transact(ctx, func(tx Tx, work func() error) error { return within(adaptTx(tx), work) })
	})
}

// Within runs work in the transaction of a [Join], and on a durable store then
// writes its events there. Commit if it returns nil, and otherwise roll back.
// Another call, with a new transaction, is a retry, and says that the last did not commit.
type Within func(tx Tx, work func() error) error

// Tx is an open transaction on database/sql: a *sql.Tx, or that of a library
// such as GORM, bun, sqlx or ent.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	Commit() error
	Rollback() error
}

// adaptTx returns nil for a nil transaction. It goes to the *sql.Tx that a library's type
// embeds, if any, as bun would rewrite the store's statements, and wraps each savepoint anew.
func adaptTx(tx Tx) driver.Tx {
	value := reflect.Indirect(reflect.ValueOf(tx))
	if !value.IsValid() {
		return nil
	}
	if value.Kind() == reflect.Struct {
		for field, content := range value.Fields() {
			if field.Anonymous && field.IsExported() && field.Type.Implements(reflect.TypeFor[Tx]()) {
				embedded, _ := content.Interface().(Tx)
				return adaptTx(embedded)
			}
		}
	}
	if !reflect.ValueOf(tx).Comparable() {
		tx = &struct{ Tx }{tx} // a driver.Tx needs an ID that can be compared
	}
	return driver.NewSQLTx(tx)
}
