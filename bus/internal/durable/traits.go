package durable

import (
	"context"
	"log/slog"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Store is a store that is built on Base.
type Store interface {
	Attach(*slog.Logger, driver.Dropped) error
	Queue(driver.Client) (driver.Queue, error)
	Start(context.Context) error
	Publish(context.Context, *driver.Event) error
	Stage(context.Context, *driver.UnitOfWork, *driver.Event) error
	Once(context.Context, *driver.UnitOfWork) (bool, error)
	Commit(context.Context, *driver.UnitOfWork) error
	Abort(*driver.UnitOfWork)
	Flush(context.Context) error
	BeginStop()
	Drain(context.Context) error
	Close(context.Context) error
	driver.Admin
	driver.Archive
}

// WithTraits fits a Store to driver.Store.
type WithTraits struct{ Store }

// Attach implements driver.Store.
func (s WithTraits) Attach(log *slog.Logger, dropped driver.Dropped) (driver.Traits, error) {
	return driver.Traits{Durable: true, Encodes: true}, s.Store.Attach(log, dropped)
}

// Queue implements driver.Store.
func (s WithTraits) Queue(client driver.Client) driver.Queue {
	q, _ := s.Store.Queue(client)
	return queue{q, s.Store}
}

// Drain implements driver.Store.
func (s WithTraits) Drain(ctx context.Context) error {
	s.BeginStop()
	return s.Store.Drain(ctx)
}

type queue struct {
	driver.Queue
	store Store
}

func (q queue) Worker() driver.Worker { return &worker{Worker: q.Queue.Worker(), store: q.store} }

type worker struct {
	driver.Worker
	store    Store
	watching bool
}

func (w *worker) Next(ctx context.Context) *driver.Delivery {
	if !w.watching {
		w.watching = true
		context.AfterFunc(ctx, w.store.BeginStop)
	}
	if ctx.Err() != nil {
		w.store.BeginStop()
	}
	return w.Worker.Next(ctx)
}
