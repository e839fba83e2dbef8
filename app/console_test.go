package app_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/app"
)

func TestConsoleAddressServesThePageAndMetrics(t *testing.T) {
	t.Parallel()
	s := serve(t, app.Config{}, app.ServeOptions{Console: "127.0.0.1:0"})
	s.order(twoMugs)
	s.flush()

	require.Contains(t, s.call(http.MethodGet, s.console+"/", "").body, "<html")
	metrics := s.call(http.MethodGet, s.console+"/metrics", "").body
	require.Regexp(t, `messaging_client_consumed_messages_total\{.*plugbus_client="shipping".*\} 1`, metrics)
	require.Regexp(t, `plugbus_backlog\{.*plugbus_client="shipping".*\} 0`, metrics)
	require.Equal(t, http.StatusNotFound, s.get("/metrics").status, "the API's address has neither")
}

func TestConsoleOnLoopbackRefusesForeignHosts(t *testing.T) {
	t.Parallel()
	s := serve(t, app.Config{}, app.ServeOptions{Console: "127.0.0.1:0"})

	for host, want := range map[string]int{
		"localhost:9000": http.StatusOK, "LOCALHOST": http.StatusOK, "[::1]:8081": http.StatusOK, "127.0.0.1": http.StatusOK,
		"other.example:8081": http.StatusForbidden, "localhost.other.example": http.StatusForbidden, "127.0.0.1.other.example": http.StatusForbidden,
	} {
		for _, path := range []string{"/", "/metrics"} {
			require.Equal(t, want, s.call(http.MethodGet, s.console+path, "", "Host", host).status, host+path)
		}
	}
}

func TestTokenGuardsConsoleAndMetrics(t *testing.T) {
	t.Parallel()
	s := serve(t, app.Config{}, app.ServeOptions{Console: "127.0.0.1:0", ConsoleToken: "sesame\r\n"})

	for header, want := range map[string]int{"": http.StatusUnauthorized, "Bearer other": http.StatusUnauthorized, "Bearer sesame": http.StatusOK} {
		for _, path := range []string{"/api/status", "/metrics"} {
			require.Equal(t, want, s.call(http.MethodGet, s.console+path, "", "Authorization", header).status, path+" "+header)
		}
	}
}

func TestConsoleBeyondLoopbackNeedsAToken(t *testing.T) {
	t.Parallel()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		err := app.Serve(ended, app.Config{}, app.ServeOptions{Addr: "127.0.0.1:0", Console: address, ConsoleToken: " "})
		require.ErrorContains(t, err, "--console-token", address)
	}
}
