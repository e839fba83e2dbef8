package main_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

// observed is what a shop showed of one order.
type observed struct {
	metrics string
	format  string // the Content-Type of its exported traces, or empty
	traces  string
	log     string
}

// observeOrder runs a shop with a console, a collector and these variables.
func observeOrder(t *testing.T, env ...string) observed {
	var mu sync.Mutex
	var got observed
	collector := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		got.format = r.Header.Get("Content-Type")
		got.traces += string(body)
	}))
	collector.Config.Protocols = new(http.Protocols)
	collector.Config.Protocols.SetHTTP1(true)
	collector.Config.Protocols.SetUnencryptedHTTP2(true) // for gRPC
	collector.Start()
	defer collector.Close()
	p := testenv.ShopWithEnv(t, append(env, "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL), "--console", "127.0.0.1:0")

	require.NoError(t, placeOrder(p))
	response, err := http.Get(p.ConsoleURL + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
	metrics, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.NoError(t, p.Terminate())

	mu.Lock()
	defer mu.Unlock()
	got.metrics, got.log = string(metrics), p.Log()
	return got
}

func TestDisabledSDKReportsNeitherMetricsNorTraces(t *testing.T) {
	t.Parallel()
	for _, value := range []string{"true", "TRUE"} {
		got := observeOrder(t, "OTEL_SDK_DISABLED="+value, "OTEL_TRACES_EXPORTER=otlp")
		require.Empty(t, got.metrics, value)
		require.Empty(t, got.traces, value)
	}
}

func TestOTelVariablesTakeAnyCaseAndIgnoreUnknownValuesWithAWarning(t *testing.T) {
	t.Parallel()
	const (
		protobuf, json, grpc = "application/x-protobuf", "application/json", "application/grpc"

		disabled, exporter       = "OTEL_SDK_DISABLED", "OTEL_TRACES_EXPORTER"
		protocol, tracesProtocol = "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"
	)
	for env, want := range map[string]struct{ format, warnedOf string }{
		disabled + "= " + exporter + "= " + protocol + "= OTEL_RESOURCE_ATTRIBUTES=": {protobuf, ""},

		disabled + "=False":        {protobuf, ""},
		disabled + "=1":            {protobuf, disabled},
		disabled + "=true,false":   {protobuf, disabled},
		exporter + "=NONE":         {"", ""},
		exporter + "=console,OTLP": {protobuf, exporter},
		exporter + "=zipkin":       {protobuf, exporter},
		exporter + "=none,notlp":   {"", exporter},
		protocol + "=GRPC":         {grpc, ""},
		protocol + "=HTTP/JSON":    {json, ""},
		protocol + "=thrift":       {protobuf, protocol},

		protocol + "=grpc " + tracesProtocol + "=http/protobuf": {protobuf, ""},
		protocol + "=http/json " + tracesProtocol + "=thrift":   {json, tracesProtocol},
	} {
		t.Run(env, func(t *testing.T) {
			got := observeOrder(t, strings.Fields(env)...)

			require.Equal(t, want.format, got.format)
			require.Contains(t, got.metrics, "plugbus_backlog")
			if want.warnedOf == "" {
				require.NotContains(t, got.log, "OTEL_")
			} else {
				require.Regexp(t, "WARN.*"+want.warnedOf, got.log)
			}
		})
	}
}

func TestResourceAttributesDescribeMetricsAndTraces(t *testing.T) {
	t.Parallel()
	got := observeOrder(t, "OTEL_RESOURCE_ATTRIBUTES=team = mugs%2Chats ,query=a=b")

	require.Contains(t, got.metrics, `query="a=b",service_name="shop",team="mugs,hats"`)
	require.Contains(t, got.traces, "mugs,hats")
	require.NotContains(t, got.log, "OTEL_")
}

func TestMalformedResourceAttributesAreDiscardedWhole(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"region", "=eu", "region=100%", "region=%FF"} {
		t.Run(fault, func(t *testing.T) {
			got := observeOrder(t, "OTEL_RESOURCE_ATTRIBUTES=team=checkout,"+fault, "OTEL_SERVICE_NAME=storefront")

			require.Regexp(t, "WARN.*OTEL_RESOURCE_ATTRIBUTES", got.log)
			for _, signal := range []string{got.metrics, got.traces} {
				require.Contains(t, signal, "storefront")
				require.NotContains(t, signal, "checkout")
			}
		})
	}
}
