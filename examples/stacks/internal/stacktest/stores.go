package stacktest

import (
	"database/sql"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

type store struct {
	name    string
	durable bool
	newBus  func(*testing.T, *sql.DB) *bus.Bus
}

var stores = []store{
	{name: "memory", newBus: func(t *testing.T, _ *sql.DB) *bus.Bus { return newBus(t, bus.Store{}) }},
	{name: "fake", newBus: func(t *testing.T, _ *sql.DB) *bus.Bus { return bustest.New(t).Bus() }},
	{name: "PostgreSQL", durable: true, newBus: func(t *testing.T, db *sql.DB) *bus.Bus {
		store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
		require.NoError(t, err)
		return newBus(t, store)
	}},
	{name: "JetStream", durable: true, newBus: func(t *testing.T, db *sql.DB) *bus.Bus {
		conn := natstest.Connect(t, natstest.New(t).URL())
		store, err := natsstore.Open(t.Context(), conn, db, natsstore.Options{Partitions: 1})
		require.NoError(t, err)
		return newBus(t, store)
	}},
}

func newBus(t *testing.T, store bus.Store) *bus.Bus {
	b, err := bus.New(bus.Options{Store: store, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	require.NoError(t, err)
	return b
}
