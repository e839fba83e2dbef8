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

func TestModulesStartedLaterInAnotherProcessMissNothing(t *testing.T) {
	t.Parallel()
	db := filepath.Join(t.TempDir(), "shop.db")
	front := testenv.Shop(t, "--db", db, "--modules", "commerce")
	require.NoError(t, placeOrder(front))

	back := testenv.Shop(t, "--db", db, "--modules", "Shipping, analytics")

	require.ErrorContains(t, placeOrder(back), "404")
	require.Eventually(t, func() bool {
		response, err := http.Get(back.URL + "/shops/mugshop/stats")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		stats, _ := io.ReadAll(response.Body)
		return string(stats) == `{"placed":1,"shipped":1}`+"\n"
	}, time.Minute, 20*time.Millisecond)
	require.NoError(t, front.Terminate())
	require.NoError(t, back.Terminate())
}

func TestDemoRunsOnJetStream(t *testing.T) {
	t.Parallel()
	stdout, stderr, err := shop(t, "demo", "--nats", natstest.New(t).URL(), "--db", "shop.db")

	require.NoError(t, err, stderr)
	require.Regexp(t, `(?s)made parcel.*\nplaced 3, shipped 3, emails 6\n$`, stdout)
	require.Empty(t, stderr)
}
