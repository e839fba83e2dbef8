package e2e_test

import (
	"context"
	"encoding/json"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/shop/database"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// onReleasedFleet runs the test on each store, with replicas of the released shop under load.
func onReleasedFleet(t *testing.T, replicas int, test func(*testing.T, *sqlFleet)) {
	t.Parallel()
	for name, setUp := range map[string]func(*testing.T) (location string, flags []string){
		"SQLite": func(t *testing.T) (string, []string) { return filepath.Join(t.TempDir(), "shop.db"), nil },
		// In any schema but public, new tables would have other locks than the release takes.
		"PostgreSQL": func(t *testing.T) (string, []string) {
			location := testenv.PostgresURL(t)
			_, err := testenv.OpenPostgres(t, location).Exec(`CREATE SCHEMA shop`)
			require.NoError(t, err)
			return location + "&search_path=shop", nil
		},
		"JetStream": func(t *testing.T) (string, []string) {
			return testenv.PostgresURL(t), []string{"--nats", natstest.New(t).URL()}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testenv.ShopBinary(t) // a build under load would pile up thousands of orders
			location, flags := setUp(t)
			test(t, startFleetOf(t, testenv.ReleasedShop, location, replicas, append(flags, "--console", "127.0.0.1:0")...))
		})
	}
}

// operate pauses or resumes a module.
func operate(t *testing.T, shop *testenv.ShopProcess, action, module string) {
	t.Helper()
	postJSON(t, strings.TrimSuffix(shop.ConsoleURL, "/")+"/api/"+action, `{"client":"`+module+`"}`)
}

// requireEmailsInOrder checks that no order's second event overtook its first. An email's ID sorts by time.
func (f *sqlFleet) requireEmailsInOrder() {
	db, closeDB, err := database.Open(f.t.Context(), f.location)
	require.NoError(f.t, err)
	defer func() { require.NoError(f.t, closeDB()) }()
	require.Equal(f.t, f.accepted.Load(), sqlCount(f.t, db, `
		SELECT count(*) FROM notification_emails a JOIN notification_emails b USING (shop_id, order_id)
		WHERE a.kind = 'confirmation' AND b.kind = 'shipping' AND a.id < b.id`))
}

func TestRollingDeployFromTheReleaseShipsExactlyOnceAndInOrder(t *testing.T) {
	onReleasedFleet(t, 2, func(t *testing.T, f *sqlFleet) {
		for i := range f.replicas {
			// The pause queues both events of each order, so that they could change places as their partition moves.
			operate(t, f.replicas[i].Load(), "pause", "notification")
			f.awaitWork()
			shop := testenv.Shop(t, f.flags...)
			old := f.replicas[i].Swap(shop)
			f.awaitWork()
			operate(t, shop, "resume", "notification")
			require.NoError(t, old.Terminate())
			f.awaitWork()
		}
		f.requireExactlyOnce()
		f.requireEmailsInOrder()
	})
}

func TestUpgradeInPlaceKeepsWhatTheReleaseStored(t *testing.T) {
	onReleasedFleet(t, 1, func(t *testing.T, f *sqlFleet) {
		// The modules' own tables are read through the API. Later rows do not change a list's start.
		oldest := func() (rows []string) {
			for _, list := range []string{"parcels?limit=1", "emails?limit=1"} {
				var answer json.RawMessage
				require.Equal(t, http.StatusOK, f.call(http.MethodGet, list, "", "", &answer), list)
				rows = append(rows, string(answer))
			}
			return rows
		}
		old := f.replicas[0].Load()
		f.awaitWork()
		f.awaitWork()
		operate(t, old, "pause", "notification")
		f.awaitWork()
		before := oldest()
		require.NoError(t, old.Terminate())

		shop := testenv.Shop(t, f.flags...)
		f.replicas[0].Store(shop)
		require.Equal(t, before, oldest())
		require.True(t, f.order("0-0"))
		require.Equal(t, int64(1), f.reused.Swap(0), "the release's idempotency key still names its order")
		f.accepted.Add(-1)
		operate(t, shop, "resume", "notification")
		f.awaitWork()
		f.requireExactlyOnce()
		f.requireEmailsInOrder()

		// There is no way back, and the release says so.
		binary, err := testenv.ReleasedShopBinary()
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		output, err := exec.CommandContext(ctx, binary, append([]string{"serve", "--addr", "127.0.0.1:0"}, f.flags...)...).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(output), "the database has format 2")
	})
}
