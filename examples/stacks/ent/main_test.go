package main

import (
	"context"
	"testing"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/examples/stacks/ent/ent"
	"github.com/plugbus/plugbus/examples/stacks/internal/stacktest"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestMain(m *testing.M) { stacktest.Main(m, main) }

func TestProgramShowsACommitARollbackAndOnce(t *testing.T) {
	t.Parallel()
	stacktest.Program(t, stacktest.Story)
}

type rig = stacktest.Rig[*ent.Tx]

func TestEventsFollowTheTransaction(t *testing.T) {
	t.Parallel()
	open := func(t *testing.T, url string) stacktest.Glue[*ent.Tx] {
		pool := testenv.OpenPostgres(t, url)
		client := ent.NewClient(ent.Driver(entsql.OpenDB(dialect.Postgres, pool)))
		return stacktest.Glue[*ent.Tx]{
			DB:       pool,
			Transact: func(ctx context.Context, work stacktest.Work[*ent.Tx]) error { return transact(ctx, client, work) },
			Nest:     stacktest.NestWithJoin[*ent.Tx],
			Insert: func(ctx context.Context, tx *ent.Tx, order story.Order) error {
				return tx.Order.Create().SetID(order.ID).SetItem(order.Item).Exec(ctx)
			},
		}
	}
	stacktest.OnEveryStore(t, open, []stacktest.Case[*ent.Tx]{
		{Name: "UpdateOne, which begins a transaction itself, stays in the joined one", Run: updateOne},
		{Name: "a commit hook cannot publish", Run: publishFromCommitHook},
		{Name: "a hook that fails after the commit loses the event unless the store is durable", Run: failAfterCommit},
	}...)
}

func updateOne(t *testing.T, r *rig) {
	require.NoError(t, r.Transact(t.Context(), func(ctx context.Context, tx *ent.Tx) error {
		require.NoError(t, r.Insert(ctx, tx, story.Order{ID: "1", Item: "cup"}))
		require.NoError(t, tx.Order.UpdateOneID("1").SetItem("mug").Exec(ctx))
		return r.Placed.Publish(ctx, story.Order{ID: "1", Item: "mug"})
	}))
	r.RequireOrders(t, "mug")
}

// afterCommit adds a hook that calls fn once the transaction has committed, and returns its error.
func afterCommit(tx *ent.Tx, fn func(context.Context) error) {
	tx.OnCommit(func(next ent.Committer) ent.Committer {
		return ent.CommitFunc(func(ctx context.Context, tx *ent.Tx) error {
			if err := next.Commit(ctx, tx); err != nil {
				return err
			}
			return fn(ctx)
		})
	})
}

func publishFromCommitHook(t *testing.T, r *rig) {
	var refusal error
	require.NoError(t, r.Transact(t.Context(), func(ctx context.Context, tx *ent.Tx) error {
		afterCommit(tx, func(ctx context.Context) error {
			refusal = r.Placed.Publish(ctx, story.Order{Item: "late"})
			return nil
		})
		return r.Place("mug", nil)(ctx, tx)
	}))
	require.ErrorContains(t, refusal, "outside the work")
	r.RequireOrders(t, "mug")
}

func failAfterCommit(t *testing.T, r *rig) {
	err := r.Transact(t.Context(), func(ctx context.Context, tx *ent.Tx) error {
		afterCommit(tx, func(context.Context) error { return stacktest.ErrRefused })
		return r.Place("mug", nil)(ctx, tx)
	})
	require.ErrorIs(t, err, stacktest.ErrRefused)
	require.Equal(t, []string{"mug"}, r.Rows(t))
	if r.Durable {
		require.Equal(t, []string{"mug"}, r.Events(t))
	} else {
		require.Empty(t, r.Events(t))
	}
}
