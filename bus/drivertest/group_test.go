package drivertest

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// For mattn/go-sqlite3, the conformance suite covers this.
func TestPQSharesTransactionsAndMarksBatches(t *testing.T) {
	t.Parallel()
	db, err := sql.Open("postgres", testenv.PostgresURL(t))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	_, err = db.Exec(`CREATE TABLE applied (client text, words text)`)
	require.NoError(t, err)
	r := start(t, storeOn(t, db), func(context.Context, bus.Event[string]) error { return nil })
	apply := func(ctx context.Context, tx *sql.Tx, client string, e bus.Event[string]) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO applied VALUES ($1, $2)`, client, e.Payload)
		return err
	}
	newClient := func(name string) *bus.Client {
		client, err := r.NewClient(name, bus.ClientOptions{Retry: bus.Retry{Attempts: 1}})
		require.NoError(t, err)
		return client
	}
	_, err = bus.SubscribeTx(r.ctx, newClient("tx"), db, topic, func(ctx context.Context, tx *sql.Tx, e bus.Event[string]) error {
		if e.Payload == "b" {
			time.Sleep(150 * time.Millisecond) // ends the group, which takes back the later events' marks
		}
		return apply(ctx, tx, "tx", e)
	})
	require.NoError(t, err)
	_, err = bus.SubscribeBatch(r.ctx, newClient("batch"), topic, func(ctx context.Context, events []bus.Event[string]) error {
		return bus.Once(ctx, db, func(ctx context.Context, tx *sql.Tx) (err error) {
			for _, e := range events {
				err = errors.Join(err, apply(ctx, tx, "batch", e))
			}
			return err
		})
	})
	require.NoError(t, err)

	require.NoError(t, bus.Transact(r.ctx, db, func(ctx context.Context, _ *sql.Tx) error {
		for _, text := range []string{"a", "b", "c", "d", "e"} {
			require.NoError(t, r.publisher.Publish(ctx, text))
		}
		return nil
	}))
	require.NoError(t, r.Flush(r.ctx))
	for _, client := range []string{"tx", "batch"} {
		require.NoError(t, r.Replay(r.ctx, client, time.Now().Add(-time.Hour)))
		require.NoError(t, r.Flush(r.ctx))
		var words string
		var commits int
		row := db.QueryRow(`SELECT string_agg(words, '' ORDER BY words), count(DISTINCT xmin::text) FROM applied WHERE client = $1`, client)
		require.NoError(t, row.Scan(&words, &commits))
		require.Equal(t, "abcde", words)
		require.Less(t, commits, 5)
	}
}
