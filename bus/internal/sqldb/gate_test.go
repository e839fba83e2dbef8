package sqldb

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestOnlyAClientWithQuickTransactionsMayWaitForThePoolsOnlyConnection(t *testing.T) {
	t.Parallel()
	pool := testenv.SQLite(t)
	pool.SetMaxOpenConns(1)
	db, err := Open(t.Context(), pool, Options{})
	require.NoError(t, err)
	source := driver.Source{Pool: pool, Begin: func(context.Context) (driver.Tx, error) { return nil, nil }}

	synctest.Test(t, func(t *testing.T) {
		admit := func(client string) (driver.Place, error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return db.Admit(ctx, &driver.Delivery{Client: client, Event: &driver.Event{}}, source)
		}
		for client, takes := range map[string]time.Duration{"quick": time.Millisecond, "slow": time.Second} {
			place, err := admit(client)
			require.NoError(t, err)
			_, err = place.Begin(t.Context())
			require.NoError(t, err)
			time.Sleep(takes)
			place.Leave()
		}

		_, err := admit("slow")
		require.NoError(t, err)
		for _, client := range []string{"slow", "unknown"} {
			_, err = admit(client)
			require.ErrorIs(t, err, context.DeadlineExceeded, client)
		}
		_, err = admit("quick")
		require.NoError(t, err)
		_, err = admit("quick")
		require.ErrorIs(t, err, context.DeadlineExceeded, "one waits, and no more")
	})
}
