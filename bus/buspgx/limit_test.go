package buspgx_test

import (
	"context"
	"crypto/rand"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestTheStoresServerOutOfConnectionsCostsNoAttempt(t *testing.T) {
	t.Parallel()
	url, role := testenv.PostgresURL(t), "app_"+strings.ToLower(rand.Text())
	admin := openPool(t, url)
	_, err := admin.Exec(t.Context(), `CREATE ROLE `+role+` LOGIN; GRANT ALL ON SCHEMA public TO `+role)
	require.NoError(t, err)
	a := newApp(t, "PostgreSQL", strings.Replace(url, "postgres@", role+"@", 1)+"&pool_max_conns=20&pool_min_conns=8")
	a.until("the pool has connections to spare", func() bool { return a.pool.Stat().IdleConns() >= 8 })
	_, err = admin.Exec(a.ctx, `ALTER ROLE `+role+` CONNECTION LIMIT 8`)
	require.NoError(t, err)

	var calls atomic.Int64
	a.handleOne(1, func(ctx context.Context, _ bus.Event[string]) error {
		if calls.Add(1) > 1 {
			return nil
		}
		// This is what the pool does when it has no idle connection, but leaves the store its own.
		_, err := pgx.ConnectConfig(ctx, a.pool.Config().ConnConfig)
		return err
	})
	require.EqualValues(t, 2, calls.Load())
}
