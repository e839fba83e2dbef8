package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

func sqliteSite(t *testing.T) site {
	e, err := startSQLite(t.Context())
	require.NoError(t, err)
	return site{engine: e}
}

func TestAWrongRowFailsTheTurn(t *testing.T) {
	for complaint, damage := range map[string]string{
		"event 1 has more than one row": "INSERT INTO written SELECT * FROM written WHERE serial = 1",
		"event 1 has no row":            "DELETE FROM written WHERE serial = 1",
		"event 2 has no row":            "DELETE FROM written WHERE serial = 2",
		"event 0 has the row":           "UPDATE written SET item = 'other' WHERE serial = 0",
		"event 2 has the row":           "UPDATE written SET shop = 'other' WHERE serial = 2",
		"belongs to no event":           "INSERT INTO written VALUES (3, 'shop-3', 'item-3')",
	} {
		t.Run(complaint, func(t *testing.T) {
			faulty := writer{open: func(ctx context.Context, d scratch, to *sink) (consumer, error) {
				c, err := onceWriter().open(ctx, d, to)
				stop := c.close
				c.close = func() error {
					require.NoError(t, stop())
					_, err := d.ExecContext(ctx, damage)
					return err
				}
				return c, err
			}}
			_, err := sqliteSite(t).drain(t.Context(), faulty, 3)
			require.ErrorContains(t, err, complaint)
		})
	}
}

func TestTheClockWaitsForTheCommit(t *testing.T) {
	require.NoError(t, sqliteSite(t).connect(t.Context(), func(turn *turn) error {
		tx, err := turn.db.Begin()
		require.NoError(t, err)
		require.NoError(t, turn.sink.insert(t.Context(), tx, nthOrder(0)))
		brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, turn.sink.await(brief, 1), context.DeadlineExceeded)

		require.NoError(t, tx.Commit())
		return turn.sink.await(t.Context(), 1)
	}))
}

func TestTheProxyDelaysEachRequest(t *testing.T) {
	location := testenv.PostgresURL(t)
	e := &engine{create: func(context.Context) (string, func() error, error) { return location, func() error { return nil }, nil }}
	const delay = 3 * time.Millisecond
	took, err := site{e, delay}.roundTrip(t.Context())
	require.NoError(t, err)
	require.GreaterOrEqual(t, took, delay)
}

func TestTheGoalsOfWritingFollowTheFigures(t *testing.T) {
	text, err := writingTables([]writingResult{{
		writingRow: writingRows()[1],
		rates:      map[string]sample{withOnce: {100}, withTx: {450}, withBatch: {1100}, withWatermill: {500}},
		latencies:  map[string]sample{withOnce: {4}, withTx: {3}, withBatch: {5}},
	}}).markdown()
	require.NoError(t, err)
	require.Regexp(t, `SubscribeTx +\| Once +\| 4.50× \(goal ≥ 4×: met`, text)
	require.Regexp(t, `SubscribeBatch +\| Once +\| 11.0× \(goal ≥ 12×: \*\*missed`, text)
	require.Regexp(t, `SubscribeTx +\| watermill-sql +\| 0.90× \(goal ≥ 1×: \*\*missed`, text)
	require.Regexp(t, `0.75× \(goal ≤ 1×: met\) +\| 1.25× \(goal ≤ 1×: \*\*missed`, text)
}
