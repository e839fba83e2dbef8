package main

import (
	"context"
	"log/slog"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// delivery is a job for one subscriber.
type delivery struct {
	Subscriber int   `json:"subscriber"`
	Order      order `json:"order"`
}

func (delivery) Kind() string { return "delivery" }

// riverQueue is River, a job queue: an event is one insert of a job for each subscriber.
func riverQueue(e *engine) peer {
	p := e.peer("River", func(ctx context.Context, d scratch, _ shape, handlers []handler) (system, error) {
		pool, err := d.pgxPool(ctx)
		if err != nil {
			return system{}, err
		}
		sys, err := startRiver(ctx, riverpgxv5.New(pool), handlers)
		if err != nil {
			pool.Close()
			return system{}, err
		}
		return sys.onClose(func() error {
			pool.Close()
			return nil
		}), nil
	})
	p.unordered = true
	return p
}

// newRiver makes River's tables, and a client that has not started.
func newRiver[Tx any](ctx context.Context, driver riverdriver.Driver[Tx], work func(context.Context, *river.Job[delivery]) error) (*river.Client[Tx], error) {
	silent := slog.New(slog.DiscardHandler)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: silent})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(work))
	return river.NewClient(driver, &river.Config{
		Workers: workers, Logger: silent, FetchCooldown: polling, FetchPollInterval: polling,
		// A fetch takes at most this many jobs, so fewer would cap River's rate.
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1000}},
	})
}

func startRiver(ctx context.Context, driver *riverpgxv5.Driver, handlers []handler) (system, error) {
	client, err := newRiver(ctx, driver, func(_ context.Context, job *river.Job[delivery]) error {
		handlers[job.Args.Subscriber](job.Args.Order)
		return nil
	})
	if err != nil {
		return system{}, err
	}
	return system{
		publish: func(_ int, o order) error {
			jobs := make([]river.InsertManyParams, len(handlers))
			for i := range jobs {
				jobs[i].Args = delivery{i, o}
			}
			_, err := client.InsertMany(ctx, jobs)
			return err
		},
		close: func() error { return client.Stop(ctx) },
	}, client.Start(ctx)
}
