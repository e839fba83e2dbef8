package main

import (
	"context"

	"github.com/jmoiron/sqlx"
)

// withTx is the app's own helper for transactions, and knows nothing of the bus.
func withTx(ctx context.Context, db *sqlx.DB, work func(*sqlx.Tx) error) error {
	tx, err := db.BeginTxx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // for an error or a panic; after the commit it does nothing
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}
