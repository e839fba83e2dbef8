package natsstore_test

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// entries makes a table, and returns a step that adds a row to it and a reader for their number.
func entries(t *testing.T, db *sql.DB) (add func(context.Context, *sql.Tx) error, rows func() int) {
	_, err := db.Exec(`CREATE TABLE entries (n INTEGER)`)
	require.NoError(t, err)
	add = func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO public.entries VALUES (1)`)
		return err
	}
	return add, func() (n int) {
		require.NoError(t, db.QueryRow(`SELECT count(*) FROM entries`).Scan(&n))
		return n
	}
}

func TestBusesInTwoSchemasKeepTheirOutboxesAndMarksApart(t *testing.T) {
	t.Parallel()
	url, db := natstest.New(t).URL(), testenv.Postgres(t)
	add, rows := entries(t, db)
	id := bus.NewID()
	for _, name := range []string{"first", "second"} {
		p := processOn(t, url, db, natsstore.Options{Name: name, Schema: name, Partitions: 1})
		var got recorder
		p.handle(bus.ClientOptions{}, func(ctx context.Context, e event) error {
			return errors.Join(got.record(ctx, e), bus.Once(ctx, db, add))
		}, "a")
		p.start()
		require.NoError(t, bus.Transact(p.ctx, db, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, `SET LOCAL search_path = nowhere`)
			return errors.Join(err, p.publisher("a").Publish(ctx, note{"k", name}, bus.WithID(id), bus.IdempotencyKey("i")))
		}))
		p.flush()
		require.Equal(t, []string{name}, got.texts())
	}
	require.Equal(t, 2, rows())
}

func TestWorkThatAFailoverUndoesIsLoggedAndReplayRedoesIt(t *testing.T) {
	t.Parallel()
	db := testenv.PostgresSwapped(t)
	add, rows := entries(t, db.DB)
	p := processOn(t, natstest.New(t).URL(), db.DB, natsstore.Options{Partitions: 1})
	p.handle(bus.ClientOptions{}, func(ctx context.Context, _ event) error { return bus.Once(ctx, db.DB, add) }, "a")
	p.start()
	p.publish("a", "kept")
	p.flush()
	restore := db.Backup()
	p.publish("a", "lost")
	p.flush()
	restore()
	require.Equal(t, 1, rows())

	p.until("the log names the remedy", func() bool { return p.log.Count("call Replay") > 0 })
	require.NoError(t, p.Replay(p.ctx, "c", time.Time{}))
	p.flush()
	require.Equal(t, 2, rows())
}

func TestAReadOnlyConnectionCostsNoAttempt(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	db.SetMaxOpenConns(1)
	add, rows := entries(t, db)
	p := processOn(t, natstest.New(t).URL(), db, natsstore.Options{Partitions: 1})
	var calls atomic.Int64
	p.handle(bus.ClientOptions{Retry: bus.Retry{Attempts: 1}}, func(ctx context.Context, _ event) error {
		if calls.Add(1) == 1 {
			_, err := db.ExecContext(ctx, `SET default_transaction_read_only = on`)
			assert.NoError(t, err)
		}
		return bus.Once(ctx, db, add)
	}, "a")
	p.start()
	p.publish("a", "x")
	p.flush()
	require.Equal(t, 1, rows())
	require.Empty(t, p.dead())
}

func TestAStoreOpenedOnAStandbyWorksAfterPromotion(t *testing.T) {
	t.Parallel()
	url, pair := natstest.New(t).URL(), testenv.PostgresPair(t)
	processOn(t, url, testenv.OpenPostgres(t, pair.Primary.URL()), natsstore.Options{Partitions: 1}).stop()
	pair.CatchUp()
	db := testenv.OpenPostgres(t, pair.Standby.URL())
	p := processOn(t, url, db, natsstore.Options{})
	got := p.listen("a")

	pair.FailOver()
	p.until("a transaction commits", func() bool {
		return bus.Transact(p.ctx, db, func(ctx context.Context, _ *sql.Tx) error {
			return p.publisher("a").Publish(ctx, note{"k", "x"}, bus.IdempotencyKey("i"))
		}) == nil
	})
	p.flush()
	require.Equal(t, []string{"x"}, got.texts())
}
