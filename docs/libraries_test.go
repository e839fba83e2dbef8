package docs_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
)

// sqlShop is the shop of examples/stacks on plain database/sql.
type sqlShop struct {
	db     *sql.DB
	placed *bus.Publisher[Order]
	charge func(Order) error
}

func (s sqlShop) PlaceOrder(ctx context.Context, order Order) error {
	return bus.Transact(ctx, s.db, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO orders (id) VALUES ($1)`, order.ID); err != nil {
			return err
		}
		if err := s.placed.Publish(ctx, order); err != nil {
			return err
		}
		return s.charge(order) // an error undoes the row and the event
	})
}

func (s sqlShop) Ship(ctx context.Context, e bus.Event[Order]) error {
	return bus.Once(ctx, s.db, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO shipments (order_id) VALUES ($1)`, e.Payload.ID)
		return err
	})
}

func (s sqlShop) placeSerializably(ctx context.Context, order Order) error {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
	if err != nil {
		return err
	}
	return bus.TransactWith(ctx, tx, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO orders (id) VALUES ($1)`, order.ID); err != nil {
			return err
		}
		return s.placed.Publish(ctx, order)
	})
}

func (s sqlShop) announce(ctx context.Context, order Order) error {
	return s.placed.Publish(ctx, order, bus.IdempotencyKey(order.ID))
}

func newSQLShop(t *testing.T) (sqlShop, *bustest.Fake) {
	shop, fake := sqlShop{db: openDB(t), charge: func(Order) error { return nil }}, bustest.New(t)
	_, err := shop.db.ExecContext(t.Context(), `CREATE TABLE orders (id TEXT); CREATE TABLE shipments (order_id TEXT)`)
	require.NoError(t, err)
	client, err := fake.Bus().NewClient("shop", bus.ClientOptions{})
	require.NoError(t, err)
	shop.placed, err = bus.NewPublisher(client, orders("order-placed"))
	require.NoError(t, err)
	_, err = bus.Subscribe(t.Context(), client, orders("order-placed"), shop.Ship)
	require.NoError(t, err)
	return shop, fake
}

func (s sqlShop) rowsIn(t *testing.T, table string) (rows int) {
	require.NoError(t, s.db.QueryRowContext(t.Context(), `SELECT count(*) FROM `+table).Scan(&rows))
	return rows
}

func TestARowAndItsEventCommitOrRollBackTogether(t *testing.T) {
	shop, fake := newSQLShop(t)
	require.NoError(t, shop.PlaceOrder(t.Context(), Order{ID: "mug"}))
	require.NoError(t, shop.placeSerializably(t.Context(), Order{ID: "cup"}))
	declined := errors.New("the card was declined")
	shop.charge = func(Order) error { return declined }
	require.ErrorIs(t, shop.PlaceOrder(t.Context(), Order{ID: "yacht"}), declined)

	require.Equal(t, []Order{{ID: "mug"}, {ID: "cup"}}, bustest.Published(fake, orders("order-placed")))
	require.Equal(t, 2, shop.rowsIn(t, "orders"))
}

func TestOnceWritesOneRowForAnEventThatComesTwice(t *testing.T) {
	shop, fake := newSQLShop(t)
	require.NoError(t, bustest.DeliverTwice(fake, orders("order-placed"), Order{ID: "mug"}))
	require.Equal(t, 1, shop.rowsIn(t, "shipments"))
}

func TestAnIdempotencyKeyLeavesOutTheSecondPublish(t *testing.T) {
	shop, fake := newSQLShop(t)
	require.NoError(t, shop.announce(t.Context(), Order{ID: "mug"}))
	require.NoError(t, shop.announce(t.Context(), Order{ID: "mug"}))
	require.Len(t, bustest.Published(fake, orders("order-placed")), 1)
}
