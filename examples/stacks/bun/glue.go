package main

import (
	"context"

	"github.com/uptrace/bun"

	"github.com/plugbus/plugbus/bus"
)

// transact is bun's RunInTx. Subscribers get what work publishes only after the commit.
func transact(ctx context.Context, db bun.IDB, work func(context.Context, bun.Tx) error) error {
	return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
		return db.RunInTx(ctx, nil, func(ctx context.Context, tx bun.Tx) error {
			return within(tx, func() error { return work(ctx, tx) })
		})
	})
}
