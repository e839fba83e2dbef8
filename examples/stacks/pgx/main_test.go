package main

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/buspgx"
	"github.com/plugbus/plugbus/examples/stacks/internal/stacktest"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
	"github.com/plugbus/plugbus/examples/stacks/pgx/queries"
)

func TestMain(m *testing.M) { stacktest.Main(m, main) }

func TestProgramShowsACommitARollbackAndOnce(t *testing.T) {
	t.Parallel()
	stacktest.Program(t, "With buspgx.Transact and buspgx.Once:\n"+stacktest.Story+
		"With buspgx.Join around pgx.BeginFunc:\n"+stacktest.Story)
}

type work = stacktest.Work[pgx.Tx]

func TestEventsFollowAJoinedTransaction(t *testing.T) {
	t.Parallel()
	stacktest.OnEveryStore(t, func(t *testing.T, url string) stacktest.Glue[pgx.Tx] {
		pool := openPool(t, url)
		return stacktest.Glue[pgx.Tx]{
			DB:       stdlib.OpenDBFromPool(pool),
			Transact: func(ctx context.Context, work work) error { return transact(ctx, pool, work) },
			Nest:     func(ctx context.Context, tx pgx.Tx, work work) error { return transact(ctx, tx, work) },
			Insert:   insert,
		}
	})
}

func TestEventsFollowTransactAndTheSavepointsOfPgx(t *testing.T) {
	t.Parallel()
	stacktest.OnEveryStore(t, func(t *testing.T, url string) stacktest.Glue[pgx.Tx] {
		pool := openPool(t, url)
		return stacktest.Glue[pgx.Tx]{
			DB:       stdlib.OpenDBFromPool(pool),
			Transact: func(ctx context.Context, work work) error { return buspgx.Transact(ctx, pool, work) },
			Nest: func(ctx context.Context, tx pgx.Tx, work work) error {
				return pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return work(ctx, tx) })
			},
			Insert: insert,
		}
	})
}

func openPool(t *testing.T, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func insert(ctx context.Context, tx pgx.Tx, order story.Order) error {
	return queries.New(tx).InsertOrder(ctx, queries.InsertOrderParams{ID: order.ID, Item: order.Item})
}
