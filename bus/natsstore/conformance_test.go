package natsstore_test

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/conformance"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func linkedServer(t *testing.T) string { return natstest.New(t).URL() }

func conform(t *testing.T, server func(*testing.T) string, options natsstore.Options, database func(testing.TB) *sql.DB) {
	conformance.Run(t, conformance.Subject{Durable: true, New: func(t *testing.T) conformance.Backend {
		conn, db := natstest.Connect(t, server(t)), database(t)
		return conformance.Backend{DB: db, Open: func(t *testing.T) bus.Store {
			store, err := natsstore.Open(t.Context(), conn, db, options)
			require.NoError(t, err)
			return store
		}}
	}})
}

func TestConformanceWithSQLiteOnOneConnection(t *testing.T) {
	t.Parallel()
	conform(t, linkedServer, natsstore.Options{}, func(t testing.TB) *sql.DB {
		db := testenv.SQLite(t)
		db.SetMaxOpenConns(1)
		return db
	})
}

func TestConformanceWithPostgres(t *testing.T) {
	t.Parallel()
	conform(t, linkedServer, natsstore.Options{Partitions: 8}, testenv.Postgres)
}

func TestConformanceOnTheOldestServer(t *testing.T) {
	t.Parallel()
	conform(t, func(t *testing.T) string { return natstest.Oldest(t, 1) }, natsstore.Options{Partitions: 8}, testenv.SQLite)
}
