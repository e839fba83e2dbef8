package app_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/plugbus/plugbus/app"
	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	twoMugs  = `{"email":"ada@example.com","items":[{"sku":"mug","quantity":2}]}`
	patience = time.Minute
)

// shop is a running [app.Serve], with a view of its bus, database and log.
type shop struct {
	t            *testing.T
	api, console string
	bus          *bus.Bus
	db           *sql.DB
	log          *observer.ObservedLogs
	client       http.Client
}

// serve runs the shop's modules, and those in config, until the test ends.
func serve(t *testing.T, config app.Config, options app.ServeOptions) *shop {
	t.Helper()
	core, log := observer.New(zap.InfoLevel)
	s := &shop{t: t, log: log, client: http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	probe := busfx.NewModule(bus.NewManifest("probe"), fx.Populate(&s.bus, &s.db))
	config.Modules = slices.Concat(app.Modules, config.Modules, []busfx.Module{probe})
	config.Log = zap.New(core)
	options.Addr = "127.0.0.1:0"

	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- app.Serve(ctx, config, options) }()
	t.Cleanup(func() {
		stop()
		require.NoError(t, <-ended)
	})
	require.Eventually(t, func() bool { return s.logged("serving the API") != "" || len(ended) > 0 }, patience, 5*time.Millisecond)
	s.api, s.console = s.logged("serving the API"), s.logged("serving the console")
	require.NotEmpty(t, s.api)
	return s
}

func (s *shop) logged(message string) (url string) {
	for _, line := range s.log.FilterMessage(message).All() {
		url, _ = line.ContextMap()["url"].(string)
	}
	return url
}

// onEachDatabase runs the test with each kind of value for [app.Config.DB].
func onEachDatabase(t *testing.T, test func(t *testing.T, db string)) {
	t.Parallel()
	for name, location := range map[string]func(testing.TB) string{
		"memory":     func(testing.TB) string { return "" },
		"SQLite":     func(t testing.TB) string { return filepath.Join(t.TempDir(), "my shop?#.db") },
		"PostgreSQL": testenv.PostgresURL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, location(t))
		})
	}
}

type answer struct {
	status int
	body   string
}

// call sends a request with headers given as name, value, and so on. It never
// ends the test, so any goroutine may use it.
func (s *shop) call(method, url, body string, headers ...string) answer {
	request, err := http.NewRequestWithContext(s.t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		return answer{body: err.Error()}
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := s.client.Do(request)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return answer{response.StatusCode, strings.TrimSpace(string(text))}
}

func (s *shop) order(body string, headers ...string) answer {
	return s.call(http.MethodPost, s.api+"/shops/mugshop/orders", body, headers...)
}

func (s *shop) get(path string) answer { return s.call(http.MethodGet, s.api+path, "") }

func (s *shop) flush() {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	require.NoError(s.t, s.bus.Flush(ctx))
}

func (s *shop) savedOrders() (count int) {
	s.t.Helper()
	require.NoError(s.t, s.db.QueryRow("SELECT COUNT(*) FROM commerce_orders").Scan(&count))
	return count
}

func decode[T any](t *testing.T, status int, a answer) (value T) {
	t.Helper()
	require.Equal(t, status, a.status, a.body)
	require.NoError(t, json.Unmarshal([]byte(a.body), &value))
	return value
}

type refusal struct{ Error, Field string }
