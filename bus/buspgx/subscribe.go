package buspgx

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// SubscribeTx is [bus.SubscribeTx] for a pgx pool: [Once] around the whole
// handler, in a transaction that the events which are already queued share.
func SubscribeTx[T any](ctx context.Context, client *bus.Client, pool *pgxpool.Pool, topic bus.Topic[T], handler func(context.Context, pgx.Tx, bus.Event[T]) error, options ...bus.SubscribeOption) (*bus.Subscription, error) {
	var handle func(context.Context, bus.Event[T]) error
	if handler != nil {
		handle = func(ctx context.Context, e bus.Event[T]) error {
			return handleInTx(ctx, pool, func(ctx context.Context, tx pgx.Tx) error { return handler(ctx, tx, e) })
		}
	}
	return bus.Subscribe(ctx, client, topic, handle, onPool(options, func(any) *pgxpool.Pool { return pool })...)
}

// SubscribesTx declares that the module handles the topic as [SubscribeTx] does. The
// receiver's DB method names the pool, which must be the same from [bus.Client.Bind] on.
func SubscribesTx[S interface{ DB() *pgxpool.Pool }, T any](topic bus.Topic[T], method func(S, context.Context, pgx.Tx, bus.Event[T]) error, options ...bus.SubscribeOption) bus.Declaration {
	var handle func(S, context.Context, bus.Event[T]) error
	if method != nil {
		handle = func(s S, ctx context.Context, e bus.Event[T]) error {
			return handleInTx(ctx, s.DB(), func(ctx context.Context, tx pgx.Tx) error { return method(s, ctx, tx, e) })
		}
	}
	return bus.Subscribes(topic, handle, onPool(options, func(receiver any) *pgxpool.Pool { return receiver.(S).DB() })...)
}

func handleInTx(ctx context.Context, pool *pgxpool.Pool, fn func(context.Context, pgx.Tx) error) error {
	return txscope.Handle(ctx, source(pool), withPgxTx(fn))
}

// onPool adds the option that tells the bus where the handler's transaction is.
func onPool(options []bus.SubscribeOption, poolOf func(receiver any) *pgxpool.Pool) []bus.SubscribeOption {
	var option bus.SubscribeOption
	manifest.SetDatabase(&option, func(receiver any) (driver.Source, bool) {
		pool := poolOf(receiver)
		return source(pool), pool != nil
	})
	return append(slices.Clip(options), option)
}
