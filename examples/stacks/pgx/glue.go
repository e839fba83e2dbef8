package main

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/plugbus/plugbus/bus/buspgx"
)

// beginner is a pool or a connection, or a pgx.Tx to nest in.
type beginner interface {
	Begin(context.Context) (pgx.Tx, error)
}

// transact is pgx.BeginFunc. Subscribers get what work publishes only after the commit.
func transact(ctx context.Context, db beginner, work func(context.Context, pgx.Tx) error) error {
	return buspgx.Join(ctx, func(ctx context.Context, within buspgx.Within) error {
		return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			return within(tx, func() error { return work(ctx, tx) })
		})
	})
}
