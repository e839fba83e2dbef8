package e2e_test

import (
	"encoding/json"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
	"github.com/plugbus/plugbus/internal/testenv"
)

func postJSON(t *testing.T, url, body string) {
	t.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	require.NoError(t, err)
	defer response.Body.Close()
	require.Less(t, response.StatusCode, http.StatusMultipleChoices)
}

// awaitEmails waits until the shop's console gives both emails of the order that state.
func awaitEmails(t *testing.T, shop *testenv.ShopProcess, order string, want consoleapi.State) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		response, err := http.Get(strings.TrimSuffix(shop.ConsoleURL, "/") + "/api/events?q=mugshop/" + order)
		require.NoError(t, err)
		defer response.Body.Close()
		var found consoleapi.Traces
		require.NoError(t, json.NewDecoder(response.Body).Decode(&found))
		var states []consoleapi.State
		for _, e := range found.Events {
			for _, d := range e.Deliveries {
				if d.Client == "notification" {
					states = append(states, d.State)
				}
			}
		}
		assert.Equal(t, []consoleapi.State{want, want}, states)
	}, time.Minute, 100*time.Millisecond)
}

func TestEmailThatTheReleaseDiscardsInARollingDeployIsNotCalledHandled(t *testing.T) {
	t.Parallel()
	const order = `{"email":"ada@example.com","items":[{"sku":"mug","quantity":1}]}`
	for name, location := range map[string]func(testing.TB) string{
		"SQLite":     func(t testing.TB) string { return filepath.Join(t.TempDir(), "shop.db") },
		"PostgreSQL": testenv.PostgresURL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			mail := testenv.SMTP(t)
			flags := []string{"--db", location(t), "--smtp", mail.Addr, "--console", "127.0.0.1:0"}
			old := testenv.ReleasedShop(t, flags...)
			mail.Stop()
			postJSON(t, old.URL+"/shops/mugshop/orders", order)
			awaitEmails(t, old, "1", consoleapi.Dead)

			mail.Start()
			shop := testenv.Shop(t, flags...)
			postJSON(t, strings.TrimSuffix(old.ConsoleURL, "/")+"/api/discard", `{"client":"notification","all":true}`)
			awaitEmails(t, shop, "1", consoleapi.Unknown)
			require.NoError(t, old.Terminate())

			next := testenv.Shop(t, flags...)
			postJSON(t, next.URL+"/shops/mugshop/orders", order)
			awaitEmails(t, shop, "2", consoleapi.Handled)
			awaitEmails(t, next, "2", consoleapi.Handled)
			awaitEmails(t, next, "1", consoleapi.Unknown)
		})
	}
}
