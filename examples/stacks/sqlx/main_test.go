package main

import (
	"context"
	"testing"

	"github.com/jmoiron/sqlx"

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
	stacktest.OnEveryStore(t, func(t *testing.T, url string) stacktest.Glue[*sqlx.Tx] {
		db := sqlx.NewDb(testenv.OpenPostgres(t, url), "pgx")
		return stacktest.Glue[*sqlx.Tx]{
			DB:       db.DB,
			Transact: func(ctx context.Context, work stacktest.Work[*sqlx.Tx]) error { return transact(ctx, db, work) },
			Nest:     stacktest.NestWithJoin[*sqlx.Tx],
			Insert: func(ctx context.Context, tx *sqlx.Tx, order story.Order) error {
				_, err := tx.NamedExecContext(ctx, "INSERT INTO orders (id, item) VALUES (:id, :item)", order)
				return err
			},
		}
	})
}
