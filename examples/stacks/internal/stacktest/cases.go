package stacktest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

// ErrRefused is for work that fails on purpose.
var ErrRefused = errors.New("refused on purpose")

// commitTraps makes a commit fail if two orders have one item, and wait while the table gate is locked.
const commitTraps = `
ALTER TABLE orders ADD CONSTRAINT one_of_each UNIQUE (item) DEFERRABLE INITIALLY DEFERRED;
CREATE TABLE gate ();
CREATE FUNCTION pass_gate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM FROM gate; RETURN NULL; END';
CREATE CONSTRAINT TRIGGER pass_gate AFTER INSERT ON orders
	DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pass_gate();`

func sharedCases[Tx any]() []Case[Tx] {
	return []Case[Tx]{
		{"a commit releases the event", commit[Tx]},
		{"a rollback drops the event", rollback[Tx]},
		{"a panic drops the event", panics[Tx]},
		{"a commit that fails drops the event", failedCommit[Tx]},
		{"a nested part that fails drops only its own event", innerRollback[Tx]},
		{"a rollback drops the event of a nested part", outerRollback[Tx]},
		{"a repeated event does its work once", repeatAfterCommit[Tx]},
		{"a rollback takes back the mark", repeatAfterRollback[Tx]},
		{"a request that ends before the commit leaves nothing", cancelBeforeCommit[Tx]},
		{"a request that ends during the commit keeps row and event", cancelDuringCommit[Tx]},
	}
}

func commit[Tx any](t *testing.T, r *Rig[Tx]) {
	require.NoError(t, r.Transact(t.Context(), r.Place("mug", nil)))
	r.RequireOrders(t, "mug")
}

func rollback[Tx any](t *testing.T, r *Rig[Tx]) {
	require.ErrorIs(t, r.Transact(t.Context(), r.Place("mug", ErrRefused)), ErrRefused)
	r.RequireOrders(t)
}

func panics[Tx any](t *testing.T, r *Rig[Tx]) {
	require.PanicsWithValue(t, "on purpose", func() {
		require.NoError(t, r.Transact(t.Context(), func(ctx context.Context, tx Tx) error {
			require.NoError(t, r.Place("mug", nil)(ctx, tx))
			panic("on purpose")
		}))
	})
	r.RequireOrders(t)
}

func failedCommit[Tx any](t *testing.T, r *Rig[Tx]) {
	err := r.Transact(t.Context(), func(ctx context.Context, tx Tx) error {
		require.NoError(t, r.Place("mug", nil)(ctx, tx))
		require.NoError(t, r.Insert(ctx, tx, story.Order{ID: "another", Item: "mug"}))
		return nil
	})
	require.ErrorContains(t, err, "one_of_each")
	r.RequireOrders(t)
}

func innerRollback[Tx any](t *testing.T, r *Rig[Tx]) {
	require.NoError(t, r.Transact(t.Context(), func(ctx context.Context, tx Tx) error {
		require.NoError(t, r.Place("first", nil)(ctx, tx))
		require.ErrorIs(t, r.Nest(ctx, tx, r.Place("undone", ErrRefused)), ErrRefused)
		require.NoError(t, r.Nest(ctx, tx, r.Place("kept", nil)))
		// The ID is taken, so this statement fails, which must not spoil the whole transaction.
		require.ErrorContains(t, r.Nest(ctx, tx, r.Place("first", nil)), "orders_pkey")
		return r.Place("last", nil)(ctx, tx)
	}))
	r.RequireOrders(t, "first", "kept", "last")
}

func outerRollback[Tx any](t *testing.T, r *Rig[Tx]) {
	err := r.Transact(t.Context(), func(ctx context.Context, tx Tx) error {
		require.NoError(t, r.Nest(ctx, tx, r.Place("mug", nil)))
		return ErrRefused
	})
	require.ErrorIs(t, err, ErrRefused)
	r.RequireOrders(t)
}

// once runs the work in a transaction, unless the handler's event has a mark.
func (r *Rig[Tx]) once(ctx context.Context, work Work[Tx]) error {
	return r.Transact(ctx, func(ctx context.Context, tx Tx) error {
		first, err := bus.MarkOnce(ctx)
		if !first {
			return err
		}
		return work(ctx, tx)
	})
}

func repeatAfterCommit[Tx any](t *testing.T, r *Rig[Tx]) {
	var results []error
	r.runHandler(t, func(ctx context.Context, e bus.Event[story.Order]) error {
		if e.Attempt == 1 {
			results = append(results, r.once(ctx, r.Place("first try", nil)))
			return ErrRefused
		}
		results = append(results, r.once(ctx, r.Place("second try", nil)))
		return nil
	})
	require.Equal(t, []error{nil, nil}, results)
	r.RequireOrders(t, "first try")
}

func repeatAfterRollback[Tx any](t *testing.T, r *Rig[Tx]) {
	r.runHandler(t, func(ctx context.Context, e bus.Event[story.Order]) error {
		if e.Attempt == 1 {
			return r.once(ctx, r.Place("first try", ErrRefused))
		}
		return r.once(ctx, r.Place("second try", nil))
	})
	r.RequireOrders(t, "second try")
}

func cancelBeforeCommit[Tx any](t *testing.T, r *Rig[Tx]) {
	request, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := r.Transact(request, func(ctx context.Context, tx Tx) error {
		require.NoError(t, r.Place("mug", nil)(ctx, tx))
		cancel()
		return nil
	})
	require.ErrorIs(t, err, context.Canceled)
	r.RequireOrders(t)
}

func cancelDuringCommit[Tx any](t *testing.T, r *Rig[Tx]) {
	gate, err := r.DB.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = gate.ExecContext(t.Context(), "LOCK TABLE gate")
	require.NoError(t, err)

	request, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- r.Transact(request, r.Place("mug", nil)) }()

	const atGate = `SELECT pid FROM pg_locks JOIN pg_database ON pg_database.oid = database
		WHERE datname = current_database() AND relation = 'gate'::regclass AND NOT granted`
	deadline := time.Now().Add(patience)
	for len(column(t, r.DB, atGate)) == 0 {
		require.Empty(t, result, "the transaction ended before it came to the gate")
		require.True(t, time.Now().Before(deadline), "no commit came to the gate")
		time.Sleep(time.Millisecond)
	}
	cancel()

	// Its locks show which tables the transaction has written to.
	written := column(t, r.DB, `SELECT relname FROM pg_locks JOIN pg_class ON pg_class.oid = relation
		WHERE pid IN (`+atGate+`) AND mode = 'RowExclusiveLock' AND relname LIKE 'plugbus%'`)
	require.Equal(t, r.Durable, len(written) > 0, "a durable store writes the event in the transaction")

	require.NoError(t, gate.Rollback())
	require.NoError(t, <-result)
	r.RequireOrders(t, "mug")
}
