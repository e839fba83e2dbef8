package main

import (
	"context"
	"database/sql"
	"testing"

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
	stacktest.OnEveryStore(t, func(t *testing.T, url string) stacktest.Glue[*sql.Tx] {
		db := testenv.OpenPostgres(t, url)
		intercept := withEvents(unitOfWork(db))
		transact := func(ctx context.Context, work stacktest.Work[*sql.Tx]) error {
			return intercept(ctx, func(ctx context.Context) error { return work(ctx, txFrom(ctx)) })
		}
		return stacktest.Glue[*sql.Tx]{
			DB:       db,
			Transact: transact,
			Nest:     func(ctx context.Context, _ *sql.Tx, work stacktest.Work[*sql.Tx]) error { return transact(ctx, work) },
			Insert: func(ctx context.Context, tx *sql.Tx, order story.Order) error {
				_, err := tx.ExecContext(ctx, "INSERT INTO orders (id, item) VALUES ($1, $2)", order.ID, order.Item)
				return err
			},
		}
	})
}
