// Package durable is the part of a store that sqlstore and natsstore have in
// common: the bus that it serves, its goroutines, its warnings, and what it knows
// of its database's outages.
package durable

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/payloadjson"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// Base is embedded in a durable store. It implements the first methods of driver.Store, driver.Prober, driver.Admitter and dispatch.Health.
type Base struct {
	DB *sqldb.DB
	// Life ends when the store closes.
	Life context.Context
	// Isolation is for all the store's dispatchers.
	Isolation dispatch.Isolation

	// Attach sets these.
	Log     *slog.Logger
	Dropped driver.Dropped
	encoder *payloadjson.Encoder

	endLife    context.CancelFunc
	goroutines sync.WaitGroup
	stopping   atomic.Bool
	lastOutage atomic.Int64 // in Unix nanoseconds

	mu          sync.Mutex // guards the rest; no other lock is taken under it
	warnedAt    map[string]time.Time
	dispatchers []dispatcher
	readiness   readiness
	timerCount  timerCount
}

type dispatcher interface {
	Stop()
	Unmark(context.Context) error
	WaitForAttempts(context.Context) error
}

// New returns the base of a store on db.
func New(db *sqldb.DB) *Base {
	b := &Base{DB: db, warnedAt: map[string]time.Time{}}
	b.Life, b.endLife = context.WithCancel(sqldb.Background())
	return b
}

// Attach implements driver.Store.
func (b *Base) Attach(log *slog.Logger, dropped driver.Dropped) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.Log != nil {
		return errors.New("bus: this store already serves a bus; call Open again for each bus")
	}
	b.Log, b.Dropped, b.encoder = log, dropped, payloadjson.NewEncoder(log)
	b.DB.Attach(log)
	return nil
}

// Encoder implements driver.Store.
func (b *Base) Encoder(topic string, payload reflect.Type) driver.EncodeFunc {
	return b.encoder.For(topic, payload)
}

// Admit implements driver.Admitter.
func (b *Base) Admit(ctx context.Context, d *driver.Delivery, source driver.Source) (driver.Place, error) {
	return b.DB.Admit(ctx, d, source)
}

// Track has BeginStop and Drain cover a client's dispatcher.
func (b *Base) Track(d dispatcher) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dispatchers = append(b.dispatchers, d)
}

// BeginStop implements driver.Store. The bus adds no client after it.
func (b *Base) BeginStop() {
	b.stopping.Store(true)
	for _, d := range b.dispatchers {
		d.Stop()
	}
	b.Go(func(ctx context.Context) {
		for _, d := range b.dispatchers {
			b.Warn("if this process is killed now, that counts as a crash of the events under way", d.Unmark(ctx))
		}
	})
}

// Stopping reports whether BeginStop has been called.
func (b *Base) Stopping() bool { return b.stopping.Load() }

// Drain implements driver.Store.
func (b *Base) Drain(ctx context.Context) error {
	for _, d := range b.dispatchers {
		if err := d.WaitForAttempts(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Go runs a job with the context Life, unless that has ended.
func (b *Base) Go(job func(context.Context)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.Life.Err() == nil {
		b.goroutines.Go(func() { job(b.Life) })
	}
}

// EndGoroutines ends Life, and waits for the jobs.
func (b *Base) EndGoroutines() {
	b.mu.Lock()
	b.endLife()
	b.mu.Unlock()
	b.goroutines.Wait()
}

// Warn logs an error that no caller waits for, if there is one, at a bounded rate.
func (b *Base) Warn(message string, err error, attrs ...any) {
	if err == nil || b.Life.Err() != nil {
		return
	}
	b.RecordFailure(err)
	b.mu.Lock()
	due := time.Since(b.warnedAt[message]) >= warnEvery
	if due {
		b.warnedAt[message] = time.Now()
	}
	b.mu.Unlock()
	if due {
		b.Log.Warn(message, append(attrs, "error", err)...)
	}
}

// WatchDatabase runs until the store closes. It passes on each check's error, and logs the advice after a failover.
func (b *Base) WatchDatabase(ctx context.Context, checked func(error), level slog.Level, advice string) {
	b.Go(b.DB.WatchConnections)
	b.recordAnswer() // the database answered Open, and its silence counts from now
	for notify.Sleep(b.Life, watchEvery) {
		replaced, err := b.DB.Refresh(ctx)
		if err == nil {
			b.recordAnswer()
		}
		checked(err)
		if replaced {
			b.Log.Log(ctx, level, "the database has had a failover, a restore or a restart; "+advice)
		}
	}
}

// RecordOutage records that the database is down now.
func (b *Base) RecordOutage() { b.lastOutage.Store(time.Now().UnixNano()) }

// LastOutage implements dispatch.Health.
func (b *Base) LastOutage(context.Context) time.Time { return time.Unix(0, b.lastOutage.Load()) }

// Caused implements dispatch.Health.
func (b *Base) Caused(ctx context.Context, err error, lastOutage time.Time) bool {
	return b.DB.CausedByOutage(ctx, err, lastOutage)
}
