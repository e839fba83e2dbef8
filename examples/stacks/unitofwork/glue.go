package main

import (
	"context"

	"github.com/plugbus/plugbus/bus"
)

// withEvents wraps a unit of work. Subscribers get what next publishes only after the commit.
func withEvents(unit interceptor) interceptor {
	return func(ctx context.Context, next func(context.Context) error) error {
		return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
			return unit(ctx, func(ctx context.Context) error {
				return within(txFrom(ctx), func() error { return next(ctx) })
			})
		})
	}
}
