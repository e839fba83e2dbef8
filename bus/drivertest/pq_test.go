package drivertest

import (
	"context"
	"database/sql"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/lib/pq" // the driver "postgres"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestPQPublishesWhileRowsAreBeingRead(t *testing.T) {
	t.Parallel()
	db, err := sql.Open("postgres", testenv.PostgresURL(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	handled := 0
	r := start(t, storeOn(t, db), func(context.Context, bus.Event[string]) error { handled++; return nil })
	tx, err := db.Begin()
	require.NoError(t, err)
	require.NoError(t, bus.TransactWith(r.ctx, tx, func(ctx context.Context, tx *sql.Tx) error {
		require.NoError(t, r.publisher.Publish(ctx, "first"))
		rows, err := tx.QueryContext(ctx, `SELECT generate_series(1, 3)`)
		require.NoError(t, err)
		defer rows.Close()
		for rows.Next() {
			require.NoError(t, r.publisher.Publish(ctx, "row"))
		}
		return rows.Err()
	}))
	require.NoError(t, r.Flush(r.ctx))
	require.Equal(t, 4, handled)
}

func TestPQDeliversDelayedEventsAndPrunes(t *testing.T) {
	t.Parallel()
	db, err := sql.Open("postgres", testenv.PostgresURL(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{Retention: time.Nanosecond, Schema: `it's $1"x`})
	require.NoError(t, err)
	var handled atomic.Int64
	r := start(t, store, func(context.Context, bus.Event[string]) error { handled.Add(1); return nil })
	require.NoError(t, r.publisher.Publish(r.ctx, "plain"))
	require.NoError(t, r.publisher.Publish(r.ctx, "delayed", bus.After(time.Millisecond)))
	require.Eventually(t, func() bool { return handled.Load() == 2 }, patience, 10*time.Millisecond)
	require.Eventually(t, func() bool {
		var left int
		return db.QueryRow(`SELECT count(*) FROM "it's $1""x".plugbus_events`).Scan(&left) == nil && left == 0
	}, patience, 10*time.Millisecond)
}
