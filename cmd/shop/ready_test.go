package main_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

func TestAShopWithoutAModuleIsReadyAndTracesNoProbe(t *testing.T) {
	t.Parallel()
	var traces testenv.Log
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&traces, r.Body) }))
	defer collector.Close()
	p := testenv.ShopWithEnv(t, []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL}, "--without", "shipping,analytics")

	for path, status := range map[string]int{"/readyz": http.StatusOK, "/shops/mugshop/parcels": http.StatusNotFound} {
		response, err := http.Get(p.URL + path)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, status, response.StatusCode, path)
	}
	require.NoError(t, p.Terminate())
	require.NotZero(t, traces.Count("/parcels"))
	require.Zero(t, traces.Count("/readyz"))
}
