package main

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/plugbus/plugbus/bus"
)

// transact is withTx. Subscribers get what work publishes only after the commit.
func transact(ctx context.Context, db *sqlx.DB, work func(context.Context, *sqlx.Tx) error) error {
	return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
		return withTx(ctx, db, func(tx *sqlx.Tx) error {
			return within(tx, func() error { return work(ctx, tx) })
		})
	})
}
