package drivertest

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

type order struct{ Name string }

var errRefused = errors.New("refused on purpose")

// nestedWork runs fn as a part of a transaction that may fail by itself.
type nestedWork func(ctx context.Context, tx *gorm.DB, fn func(context.Context, *gorm.DB) error) error

func TestNestedGORMTransactionThatRollsBackPublishesNothingOnADatabase(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	requireEventsFollowRows(t, db, storeOn(t, db), func(ctx context.Context, tx *gorm.DB, fn func(context.Context, *gorm.DB) error) error {
		return tx.Transaction(func(tx *gorm.DB) error { return fn(ctx, tx) })
	})
}

// This is how docs/reference/transactions.md says to nest on every store.
func TestNestedTransactWithThatRollsBackPublishesNothingInMemory(t *testing.T) {
	t.Parallel()
	requireEventsFollowRows(t, testenv.Postgres(t), bus.Store{}, func(ctx context.Context, tx *gorm.DB, fn func(context.Context, *gorm.DB) error) error {
		return bus.TransactWith(ctx, tx.Statement.ConnPool.(*sql.Tx), func(ctx context.Context, _ *sql.Tx) error { return fn(ctx, tx) })
	})
}

func requireEventsFollowRows(t *testing.T, db *sql.DB, store bus.Store, nest nestedWork) {
	orm, err := gorm.Open(postgres.New(postgres.Config{Conn: db}))
	require.NoError(t, err)
	require.NoError(t, orm.AutoMigrate(&order{}))
	var events []string
	r := start(t, store, func(_ context.Context, e bus.Event[string]) error {
		events = append(events, e.Payload)
		return nil
	})

	tx := orm.Begin()
	require.NoError(t, bus.TransactWith(r.ctx, tx.Statement.ConnPool.(*sql.Tx), func(ctx context.Context, _ *sql.Tx) error {
		place := func(name string, outcome error) error {
			return nest(ctx, tx, func(ctx context.Context, tx *gorm.DB) error {
				return errors.Join(tx.Create(&order{name}).Error, r.publisher.Publish(ctx, name), outcome)
			})
		}
		require.NoError(t, place("first", nil))
		require.ErrorIs(t, place("undone", errRefused), errRefused)
		return place("last", nil)
	}))
	require.NoError(t, r.Flush(r.ctx))

	var rows []string
	require.NoError(t, orm.Model(&order{}).Order("name").Pluck("name", &rows).Error)
	require.Equal(t, []string{"first", "last"}, rows)
	require.Equal(t, rows, events)
}
