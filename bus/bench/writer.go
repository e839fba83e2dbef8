package main

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
)

// writer is a system whose handler commits a row together with the completion of its event.
type writer struct {
	name string
	open func(context.Context, scratch, *sink) (consumer, error)
}

// consumer is a writer that takes events, and handles none until it is started.
type consumer struct {
	// publish stores the events in one transaction.
	publish func([]order) error
	start   func() error
	// close returns when no handler is running any more.
	close func() error
}

// pgxWriter is a writer that uses pgx directly, and so does not pay for database/sql.
func pgxWriter(name string, open func(context.Context, *pgxpool.Pool, *sink) (consumer, error)) writer {
	return writer{name, func(ctx context.Context, d scratch, to *sink) (consumer, error) {
		pool, err := d.pgxPool(ctx)
		if err != nil {
			return consumer{}, err
		}
		c, err := open(ctx, pool, to)
		if err != nil {
			pool.Close()
			return consumer{}, err
		}
		stop := c.close
		c.close = func() error {
			defer pool.Close()
			return stop()
		}
		return c, nil
	}}
}
