package stacktest

import (
	"context"

	"github.com/plugbus/plugbus/bus"
)

// NestWithJoin is the Nest of a library that has no savepoints. The bus makes one.
func NestWithJoin[Tx bus.Tx](ctx context.Context, tx Tx, work Work[Tx]) error {
	return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
		return within(tx, func() error { return work(ctx, tx) })
	})
}
