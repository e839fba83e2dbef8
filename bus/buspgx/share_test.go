package buspgx_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buspgx"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestHandlersTransactionsLeaveTheStoreAConnection(t *testing.T) {
	t.Parallel()
	for _, store := range durableStores {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			a := newApp(t, store, testenv.PostgresURL(t)+"&pool_max_conns=3")
			var attempts, inside atomic.Int64
			held, release := context.WithCancel(a.ctx)
			defer release()
			var client *bus.Client
			for n := range 4 {
				var err error
				client, err = a.bus.NewClient("slow"+strconv.Itoa(n), bus.ClientOptions{})
				require.NoError(a, err)
				_, err = bus.Subscribe(a.ctx, client, requested, func(ctx context.Context, _ bus.Event[string]) error {
					attempts.Add(1)
					return buspgx.Once(ctx, a.pool, func(context.Context, pgx.Tx) error { inside.Add(1); <-held.Done(); return nil })
				})
				require.NoError(a, err)
			}
			publisher, err := bus.NewPublisher(client, requested)
			require.NoError(a, err)
			require.NoError(a, publisher.Publish(a.ctx, "x"))
			a.until("all workers are busy", func() bool { return attempts.Load() == 4 && inside.Load() >= 2 })

			require.NoError(a, a.booked.Publish(a.ctx, "x", bus.IdempotencyKey("through the database")))
			a.until("the other client has its event", a.hasHeard)
			require.EqualValues(a, 2, inside.Load())
		})
	}
}

func (a *app) hasHeard() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.heard) > 0
}

func TestAnotherDatabasesOutageUsesUpTheAttempts(t *testing.T) {
	onStores(t, durableStores, func(a *app) {
		var calls atomic.Int64
		a.handleOne(2, func(ctx context.Context, _ bus.Event[string]) error {
			calls.Add(1)
			return buspgx.Once(ctx, a.pool, a.book("x", &pgconn.PgError{Code: "53300"}))
		})
		require.EqualValues(a, 2, calls.Load())
	})
}

func TestDeliveryResumesWhenAllPooledConnectionsGoSilent(t *testing.T) {
	t.Parallel()
	for _, store := range durableStores {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			proxy := testenv.NewProxy(t, testenv.PostgresURL(t))
			a := newApp(t, store, proxy.URL+"&pool_max_conns=16&pool_min_conns=16")
			a.until("the pool is full", func() bool { return a.pool.Stat().IdleConns() == 16 })

			proxy.Silence()
			began := time.Now()
			a.until("an event is stored", func() bool { return a.booked.Publish(a.ctx, "x", bus.IdempotencyKey("k")) == nil })
			a.until("it arrives", a.hasHeard)
			t.Log("delivered after", time.Since(began))
			require.Less(a, time.Since(began), 28*time.Second, "it took a step's timeout")
		})
	}
}
