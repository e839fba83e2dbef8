package main

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
)

// riverPostgresWriter commits each job's row and its completion in a transaction of their own.
func riverPostgresWriter() writer {
	return pgxWriter(withRiver, func(ctx context.Context, pool *pgxpool.Pool, to *sink) (consumer, error) {
		return openRiverWriter(ctx, riverpgxv5.New(pool), func(ctx context.Context, job *river.Job[delivery]) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				if _, err := tx.Exec(ctx, insertOne, job.Args.Order.columns()...); err != nil {
					return err
				}
				to.wrote(1)
				_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
				return err
			})
		})
	})
}

// riverSQLiteWriter is riverPostgresWriter with River's driver for SQLite.
func riverSQLiteWriter() writer {
	return writer{withRiver, func(ctx context.Context, d scratch, to *sink) (consumer, error) {
		return openRiverWriter(ctx, riversqlite.New(d.DB), func(ctx context.Context, job *river.Job[delivery]) error {
			tx, err := d.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer func() { _ = tx.Rollback() }() // fails after the commit
			if err := to.insert(ctx, tx, job.Args.Order); err != nil {
				return err
			}
			if _, err := river.JobCompleteTx[*riversqlite.Driver](ctx, tx, job); err != nil {
				return err
			}
			return tx.Commit()
		})
	}}
}

func openRiverWriter[Tx any](ctx context.Context, driver riverdriver.Driver[Tx], work func(context.Context, *river.Job[delivery]) error) (consumer, error) {
	client, err := newRiver(ctx, driver, work)
	if err != nil {
		return consumer{}, err
	}
	return consumer{
		publish: func(orders []order) error {
			jobs := make([]river.InsertManyParams, len(orders))
			for i, o := range orders {
				jobs[i].Args = delivery{Order: o}
			}
			_, err := client.InsertManyFast(ctx, jobs)
			return err
		},
		start: func() error { return client.Start(ctx) },
		close: func() error { return client.Stop(ctx) },
	}, nil
}
