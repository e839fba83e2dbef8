package main_test

import (
	"io"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func awaitStats(t *testing.T, p *testenv.ShopProcess, want string) {
	t.Helper()
	require.Eventually(t, func() bool {
		response, err := http.Get(p.URL + "/shops/mugshop/stats")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		stats, _ := io.ReadAll(response.Body)
		return string(stats) == want+"\n"
	}, time.Minute, 20*time.Millisecond)
}

func TestModulesStartedLaterInAnotherProcessMissNothing(t *testing.T) {
	t.Parallel()
	db := filepath.Join(t.TempDir(), "shop.db")
	front := testenv.Shop(t, "--db", db, "--modules", "commerce")
	require.NoError(t, placeOrder(front))

	back := testenv.Shop(t, "--db", db, "--modules", "Shipping, analytics")

	require.ErrorContains(t, placeOrder(back), "404")
	awaitStats(t, back, `{"placed":1,"shipped":1}`)
	require.NoError(t, front.Terminate())
	require.NoError(t, back.Terminate())
}

func TestTheOtherModulesWorkWithoutOneThatIsOff(t *testing.T) {
	t.Parallel()
	for name, db := range map[string][]string{"memory": nil, "sqlite": {"--db", filepath.Join(t.TempDir(), "shop.db")}} {
		t.Run(name, func(t *testing.T) {
			p := testenv.Shop(t, append(db, "--without", "Shipping")...)
			require.NoError(t, placeOrder(p))
			awaitStats(t, p, `{"placed":1,"shipped":0}`)
			response, err := http.Get(p.URL + "/shops/mugshop/parcels")
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			require.Equal(t, http.StatusNotFound, response.StatusCode)
			require.NoError(t, p.Terminate())
		})
	}
}

func TestWithoutRefusesAModuleThatIsUnknownOrAlsoToRun(t *testing.T) {
	t.Parallel()
	_, stderr, err := shop(t, "serve", "--without", "shiping")
	require.Error(t, err)
	require.Contains(t, stderr, `there is no module "shiping"`)

	_, stderr, err = shop(t, "serve", "--db", "shop.db", "--without", "shipping", "--modules", "shipping")
	require.Error(t, err)
	require.Contains(t, stderr, "both --modules and --without")
}

func TestDemoRunsOnJetStream(t *testing.T) {
	t.Parallel()
	stdout, stderr, err := shop(t, "demo", "--nats", natstest.New(t).URL(), "--db", "shop.db")

	require.NoError(t, err, stderr)
	require.Regexp(t, `(?s)made parcel.*\nplaced 3, shipped 3, emails 6\n$`, stdout)
	require.Empty(t, stderr)
}
