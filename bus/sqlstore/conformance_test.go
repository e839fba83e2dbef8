package sqlstore_test

import (
	"database/sql"
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/conformance"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the slow tests wait for leases and timeouts
	goleak.VerifyTestMain(m)
}

func oneConnection(t testing.TB) *sql.DB {
	db := testenv.SQLite(t)
	db.SetMaxOpenConns(1)
	return db
}

func behindPgBouncer(t testing.TB) *sql.DB {
	return testenv.OpenPostgres(t, testenv.PgBouncer(t, testenv.PostgresURL(t), "server_round_robin = 1")+testenv.ExecMode)
}

func conform(t *testing.T, empty func(testing.TB) *sql.DB) {
	t.Parallel()
	conformance.Run(t, conformance.Subject{Durable: true, New: func(t *testing.T) conformance.Backend {
		db := empty(t)
		return conformance.Backend{DB: db, Open: func(t *testing.T) bus.Store {
			store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
			require.NoError(t, err)
			return store
		}}
	}})
}

func TestSQLiteConforms(t *testing.T)                  { conform(t, testenv.SQLite) }
func TestSQLiteConformsWithOneConnection(t *testing.T) { conform(t, oneConnection) }
func TestPgBouncerConforms(t *testing.T)               { conform(t, behindPgBouncer) }
func TestPostgresConforms(t *testing.T)                { conform(t, testenv.Postgres) }
