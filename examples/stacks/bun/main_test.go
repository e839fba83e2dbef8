package main

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	"github.com/uptrace/bun/driver/pgdriver"

	"github.com/plugbus/plugbus/examples/stacks/internal/stacktest"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestMain(m *testing.M) { stacktest.Main(m, main) }

func TestProgramShowsACommitARollbackAndOnce(t *testing.T) {
	t.Parallel()
	stacktest.Program(t, stacktest.Story)
}

func TestEventsFollowTheTransaction(t *testing.T) {
	t.Parallel()
	stacktest.OnEveryStore(t, func(t *testing.T, url string) stacktest.Glue[bun.Tx] {
		return glueOn(testenv.OpenPostgres(t, url))
	})
}

func TestEventsFollowTheTransactionOnBunsOwnDriver(t *testing.T) {
	t.Parallel()
	stacktest.OnEveryStore(t, func(t *testing.T, url string) stacktest.Glue[bun.Tx] {
		pool := sql.OpenDB(pgdriver.NewConnector(pgdriver.WithDSN(url)))
		t.Cleanup(func() { require.NoError(t, pool.Close()) })
		return glueOn(pool)
	})
}

type work = stacktest.Work[bun.Tx]

func glueOn(pool *sql.DB) stacktest.Glue[bun.Tx] {
	db := bun.NewDB(pool, pgdialect.New())
	return stacktest.Glue[bun.Tx]{
		DB:       pool,
		Transact: func(ctx context.Context, work work) error { return transact(ctx, db, work) },
		Nest:     func(ctx context.Context, tx bun.Tx, work work) error { return transact(ctx, tx, work) },
		Insert: func(ctx context.Context, tx bun.Tx, order story.Order) error {
			_, err := tx.NewInsert().Model(&Order{ID: order.ID, Item: order.Item}).Exec(ctx)
			return err
		},
	}
}
