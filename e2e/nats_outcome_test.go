package e2e_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestOutcomesOnJetStreamStayTrueBesideTheRelease(t *testing.T) {
	t.Parallel()
	const order = `{"email":"ada@example.com","items":[{"sku":"mug","quantity":1}]}`
	discard := func(shop *testenv.ShopProcess) {
		postJSON(t, strings.TrimSuffix(shop.ConsoleURL, "/")+"/api/discard", `{"client":"notification","all":true}`)
	}
	mail := testenv.SMTP(t)
	flags := []string{"--nats", natstest.New(t).URL(), "--db", filepath.Join(t.TempDir(), "shop.db"), "--smtp", mail.Addr, "--console", "127.0.0.1:0"}
	old := testenv.ReleasedShop(t, flags...)
	mail.Stop()
	postJSON(t, old.URL+"/shops/mugshop/orders", order)
	awaitEmails(t, old, "1", consoleapi.Dead)

	shop := testenv.Shop(t, flags...)
	discard(shop)
	awaitEmails(t, shop, "1", consoleapi.Discarded)

	// The stream now has notes, and the release works on.
	postJSON(t, old.URL+"/shops/mugshop/orders", order)
	awaitEmails(t, shop, "2", consoleapi.Dead)
	discard(old)
	awaitEmails(t, shop, "2", consoleapi.Unknown)
	require.NoError(t, old.Terminate())
	require.NotContains(t, old.Log(), "natsstore:")

	mail.Start()
	postJSON(t, shop.URL+"/shops/mugshop/orders", order)
	next := testenv.Shop(t, flags...)
	awaitEmails(t, next, "1", consoleapi.Discarded)
	awaitEmails(t, next, "2", consoleapi.Unknown)
	awaitEmails(t, next, "3", consoleapi.Handled)
}
