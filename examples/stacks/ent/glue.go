package main

import (
	"context"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/examples/stacks/ent/ent"
)

// transact is withTx. Subscribers get what work publishes only after the commit.
func transact(ctx context.Context, client *ent.Client, work func(context.Context, *ent.Tx) error) error {
	return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
		return withTx(ctx, client, func(tx *ent.Tx) error {
			return within(tx, func() error { return work(ctx, tx) })
		})
	})
}
