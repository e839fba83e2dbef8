package main

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/plugbus/plugbus/bus"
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
	testGlue(t, gorm.Config{})
}

func TestEventsFollowTheTransactionWithPrepareStmt(t *testing.T) {
	t.Parallel()
	testGlue(t, gorm.Config{PrepareStmt: true})
}

type (
	work = stacktest.Work[*gorm.DB]
	rig  = stacktest.Rig[*gorm.DB]
)

func testGlue(t *testing.T, config gorm.Config) {
	config.Logger = logger.Discard
	open := func(t *testing.T, url string) stacktest.Glue[*gorm.DB] {
		pool := testenv.OpenPostgres(t, url)
		config := config // Open writes to it
		db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}), &config)
		require.NoError(t, err)
		return stacktest.Glue[*gorm.DB]{
			DB:       pool,
			Transact: func(ctx context.Context, work work) error { return transact(ctx, db, work) },
			Nest:     transact,
			Insert: func(_ context.Context, tx *gorm.DB, order story.Order) error {
				return tx.Create(&Order{ID: order.ID, Item: order.Item}).Error
			},
		}
	}
	stacktest.OnEveryStore(t, open, []stacktest.Case[*gorm.DB]{
		{Name: "a hook's event follows the transaction", Run: publishFromHook},
		{Name: "only a durable store sees GORM's own savepoint", Run: nestWithoutTheGlue},
		{Name: "nested batches that fail drop their hooks' events", Run: failInBatches},
	}...)
}

// announcedOrder is an order that publishes itself.
type announcedOrder struct {
	Order
	placed *bus.Publisher[story.Order]
}

func (announcedOrder) TableName() string { return "orders" }

func (o *announcedOrder) AfterCreate(tx *gorm.DB) error {
	return o.placed.Publish(tx.Statement.Context, story.Order{ID: o.ID, Item: o.Item})
}

func announced(r *rig, item string) *announcedOrder {
	return &announcedOrder{Order: Order{ID: item, Item: item}, placed: r.Placed}
}

func publishFromHook(t *testing.T, r *rig) {
	create := func(item string, result error) error {
		return r.Transact(t.Context(), func(_ context.Context, tx *gorm.DB) error {
			require.NoError(t, tx.Create(announced(r, item)).Error)
			return result
		})
	}
	require.NoError(t, create("mug", nil))
	require.ErrorIs(t, create("yacht", stacktest.ErrRefused), stacktest.ErrRefused)
	r.RequireOrders(t, "mug")
}

func nestWithoutTheGlue(t *testing.T, r *rig) {
	require.NoError(t, r.Transact(t.Context(), func(ctx context.Context, tx *gorm.DB) error {
		err := tx.Transaction(func(tx *gorm.DB) error { return r.Place("undone", stacktest.ErrRefused)(ctx, tx) })
		require.ErrorIs(t, err, stacktest.ErrRefused)
		return nil
	}))
	require.Empty(t, r.Rows(t))
	if r.Durable {
		require.Empty(t, r.Events(t))
	} else {
		require.Equal(t, []string{"undone"}, r.Events(t))
	}
}

func failInBatches(t *testing.T, r *rig) {
	require.NoError(t, r.Transact(t.Context(), func(ctx context.Context, tx *gorm.DB) error {
		err := transact(ctx, tx, func(_ context.Context, tx *gorm.DB) error {
			return tx.CreateInBatches([]*announcedOrder{announced(r, "twice"), announced(r, "twice")}, 1).Error
		})
		require.ErrorContains(t, err, "orders_pkey")
		return tx.Create(announced(r, "mug")).Error
	}))
	r.RequireOrders(t, "mug")
}
