package main_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/plugbus/plugbus/internal/testenv"
)

// shop runs the command to its end.
func shop(t *testing.T, args ...string) (stdout, stderr string, err error) {
	return shopWithEnv(t, nil, args...)
}

// shopWithEnv is shop with more environment variables, each as NAME=value.
func shopWithEnv(t *testing.T, env []string, args ...string) (stdout, stderr string, err error) {
	var complaints strings.Builder
	command := exec.CommandContext(t.Context(), testenv.ShopBinary(t), args...)
	command.Dir, command.Stderr = t.TempDir(), &complaints
	command.Env = append(os.Environ(), env...)
	output, err := command.Output()
	return string(output), complaints.String(), err
}

func placeOrder(p *testenv.ShopProcess) error {
	const order = `{"email":"ada@example.com","items":[{"sku":"mug","quantity":2}]}`
	response, err := http.Post(p.URL+"/shops/mugshop/orders", "application/json", strings.NewReader(order))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusCreated {
		return errors.New(string(body))
	}
	return nil
}

func TestCommandsPrintTheirResultAndNothingElse(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"demo":                       `\nplaced 3, shipped 3, emails 6\n$`,
		"demo --orders 100":          `\nplaced 100, shipped 100, emails 200\n$`,
		"--db a.db demo --orders 0":  `\nplaced 0, shipped 0, emails 0\n$`,
		"demo --db a.db --orders 30": `\nplaced 30, shipped 30, emails 60\n$`,
		"graph --format dot":         `^digraph`,
		"--version":                  `^shop \S+\n$`,
		"--help":                     `(?s)demo.*serve.*graph`,
	} {
		stdout, stderr, err := shop(t, strings.Fields(args)...)
		require.NoError(t, err, stderr)
		require.Regexp(t, want, stdout, args)
		require.Empty(t, stderr, args)
	}
}

func TestMistakeOnTheCommandLineNamesItsRemedy(t *testing.T) {
	t.Parallel()
	const serve = "serve --addr 127.0.0.1:0 "
	for args, want := range map[string]string{
		"demo --orders=-1":                    "0 to 1000000",
		"demo --smtp localhost":               "HOST:PORT",
		"demo --db absent/shop.db":            "a folder that exists",
		"graph dot":                           "shop --help",
		"graph --format png":                  "mermaid",
		"serve --addr 8080":                   "HOST:PORT",
		serve + "--modules commerce":          "--db or --nats",
		serve + "--db a.db --modules shiping": `did you mean "shipping"?`,
	} {
		stdout, stderr, err := shop(t, strings.Fields(args)...)
		require.Error(t, err, args)
		require.Empty(t, stdout, args)
		require.Contains(t, stderr, want, args)
	}
}

func TestReadmeShowsTheCurrentGraph(t *testing.T) {
	t.Parallel()
	graph, _, err := shop(t, "graph")
	require.NoError(t, err)
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)

	_, block, _ := strings.Cut(strings.ReplaceAll(string(readme), "\r\n", "\n"), "```mermaid\n")
	block, _, _ = strings.Cut(block, "```")

	require.Equal(t, graph, block, "put the output of `go run ./cmd/shop graph` in the mermaid block of README.md")
}

func TestSIGTERMUnderLoadFinishesEveryAcceptedOrder(t *testing.T) {
	t.Parallel()
	mail := testenv.SMTP(t)
	p := testenv.Shop(t, "--smtp", mail.Addr)
	var accepted atomic.Int64
	var customers sync.WaitGroup
	for range 16 {
		customers.Go(func() {
			for placeOrder(p) == nil {
				accepted.Add(1)
			}
		})
	}
	assert.Eventually(t, func() bool { return accepted.Load() >= 200 }, time.Minute, time.Millisecond)

	require.NoError(t, p.Terminate())
	customers.Wait()

	require.Equal(t, 2*int(accepted.Load()), len(mail.Emails()))
}

func TestOneTraceRunsFromTheRequestToTheLastHandler(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	traces := map[string][]string{}
	otlp := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var export collector.ExportTraceServiceRequest
		assert.NoError(t, proto.Unmarshal(body, &export))
		mu.Lock()
		defer mu.Unlock()
		for _, resource := range export.ResourceSpans {
			for _, scope := range resource.ScopeSpans {
				for _, span := range scope.Spans {
					traces[string(span.TraceId)] = append(traces[string(span.TraceId)], span.Name)
				}
			}
		}
	}))
	defer otlp.Close()
	p := testenv.ShopWithEnv(t, []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + otlp.URL})

	require.NoError(t, placeOrder(p))
	require.NoError(t, p.Terminate())

	mu.Lock()
	defer mu.Unlock()
	require.Len(t, traces, 1)
	for _, spans := range traces {
		require.Subset(t, spans, []string{"POST /shops/{shopId}/orders", "process order-placed", "process order-shipped"})
	}
}
