package main

import (
	"context"
	"database/sql"
)

// interceptor runs around the handling of a request, as in gRPC or Connect.
type interceptor func(ctx context.Context, next func(context.Context) error) error

type txKey struct{}

// txFrom returns the transaction of the request, or nil outside a unit of work.
func txFrom(ctx context.Context) *sql.Tx {
	tx, _ := ctx.Value(txKey{}).(*sql.Tx)
	return tx
}

// unitOfWork gives each request one transaction. It knows nothing of the bus.
func unitOfWork(db *sql.DB) interceptor {
	return func(ctx context.Context, next func(context.Context) error) (err error) {
		if txFrom(ctx) != nil {
			return next(ctx) // a nested call shares the transaction
		}
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		succeeded := false // stays so if next panics
		defer func() {
			if succeeded {
				err = tx.Commit()
			} else {
				_ = tx.Rollback() // the caller gets the error or panic that led here
			}
		}()
		err = next(context.WithValue(ctx, txKey{}, tx))
		succeeded = err == nil
		return err
	}
}
