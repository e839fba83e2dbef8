package e2e_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
	"github.com/plugbus/plugbus/internal/shop/database"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

const natsPatience = 2 * time.Minute

// natsPart is one process of the shop, with a database of its own.
type natsPart struct {
	atomic.Pointer[testenv.ShopProcess]
	t          *testing.T
	db         string
	env, flags []string
}

func (p *natsPart) start() {
	p.Store(testenv.ShopWithEnv(p.t, p.env, append([]string{"--db", p.db, "--console", "127.0.0.1:0"}, p.flags...)...))
}

func (p *natsPart) rows(table string) (n int64) {
	db, closeDB, err := database.Open(p.t.Context(), p.db)
	require.NoError(p.t, err)
	defer func() { require.NoError(p.t, closeDB()) }()
	require.NoError(p.t, db.QueryRow(`SELECT count(*) FROM `+table).Scan(&n))
	return n
}

// natsShop is the shop as three processes, and its customers.
type natsShop struct {
	t                        *testing.T
	commerce, shipping, rest *natsPart
	client                   http.Client

	customers sync.WaitGroup
	closing   atomic.Bool
	accepted  atomic.Int64
	quota     atomic.Int64 // keeps the backlog, and so the test, short on a slow disk
}

func newNATSShop(t *testing.T, url string, env ...string) *natsShop {
	part := func(modules string) *natsPart {
		return &natsPart{t: t, db: filepath.Join(t.TempDir(), "shop.db"), env: env, flags: []string{"--nats", url, "--modules", modules}}
	}
	s := &natsShop{t: t, commerce: part("commerce"), shipping: part("shipping"), rest: part("notification,analytics")}
	s.client = http.Client{Timeout: natsPatience, Transport: &http.Transport{DisableKeepAlives: true}}
	return s
}

func (s *natsShop) parts() []*natsPart { return []*natsPart{s.commerce, s.shipping, s.rest} }

func (s *natsShop) start() {
	for _, p := range s.parts() {
		p.start()
	}
}

// call posts the body, or without one gets, and reports whether that succeeded.
func (s *natsShop) call(url, key, body string, answer any) bool {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(s.t.Context(), method, url, strings.NewReader(body))
	if !assert.NoError(s.t, err) {
		return false
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", key)
	response, err := s.client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode/100 == 2 && json.NewDecoder(response.Body).Decode(answer) == nil
}

// order repeats an order, under one idempotency key, until it is accepted.
func (s *natsShop) order(key string) {
	const body = `{"email":"a@example.com","items":[{"sku":"mug","quantity":1}]}`
	for ; s.t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
		if s.call(s.commerce.Load().URL+"/shops/mugshop/orders", key, body, &struct{}{}) {
			s.accepted.Add(1)
			return
		}
	}
}

func (s *natsShop) keepOrdering() {
	s.t.Cleanup(s.customers.Wait)
	for customer := range 3 {
		s.customers.Go(func() {
			for n := 0; !s.closing.Load() && s.t.Context().Err() == nil; n++ {
				if time.Sleep(rand.N(40 * time.Millisecond)); s.accepted.Load() < s.quota.Load() {
					s.order(fmt.Sprint(customer, "-", n))
				}
			}
		})
	}
}

func (s *natsShop) until(what string, holds func() bool) {
	s.t.Helper()
	require.Eventually(s.t, holds, natsPatience, 20*time.Millisecond, "gave up waiting until %s", what)
}

type natsTotals struct{ Placed, Shipped int64 }

func (s *natsShop) totals() (totals natsTotals) {
	s.call(s.rest.Load().URL+"/shops/mugshop/stats", "", "", &totals)
	return totals
}

// awaitOrders returns in the middle of a rush of orders.
func (s *natsShop) awaitOrders() {
	s.t.Helper()
	enough := s.accepted.Load() + 10
	s.quota.Store(enough + 20)
	s.until("more orders are accepted", func() bool { return s.accepted.Load() >= enough })
}

// awaitShipments returns in the middle of a rush, after new orders have gone all the way.
func (s *natsShop) awaitShipments() {
	s.t.Helper()
	enough := s.accepted.Load() + 5
	s.awaitOrders()
	s.until("new orders are shipped", func() bool { return s.totals().Shipped >= enough })
	s.awaitOrders()
}

// status is what commerce's console knows of a client.
func (s *natsShop) status(client string) (found consoleapi.Client) {
	var status consoleapi.Status
	s.call(s.commerce.Load().ConsoleURL+"/api/status", "", "", &status)
	for _, c := range status.Clients {
		if c.Name == client {
			found = c
		}
	}
	return found
}

// requireExactlyOnce ends the load, stops the shop, and checks every module's account.
func (s *natsShop) requireExactlyOnce() (orders int64) {
	s.t.Helper()
	s.closing.Store(true)
	s.customers.Wait()
	n := s.accepted.Load()
	s.t.Logf("%d orders were accepted", n)
	s.until("all have shipped", func() bool { return s.totals().Shipped >= n })
	for _, client := range []string{"shipping", "analytics", "notification"} {
		s.until(client+" is through", func() bool {
			status := s.status(client)
			return status.Name == client && status.Backlog == 0 && assert.Zero(s.t, status.Dead)
		})
	}
	assert.Equal(s.t, natsTotals{n, n}, s.totals())
	for _, p := range s.parts() {
		require.NoError(s.t, p.Load().Terminate())
		assert.Zero(s.t, p.rows("plugbus_relay"))
	}
	assert.Equal(s.t, []int64{n, n, 2 * n}, []int64{s.commerce.rows("commerce_orders"), s.shipping.rows("shipping_parcels"), s.rest.rows("notification_emails")})
	return n
}

// The modules would hide a repeated event, so this counts the events too.
func (s *natsShop) requireNoRepeats(servers natstest.Processes) {
	s.t.Helper()
	orders := s.requireExactlyOnce()
	_, stream := servers.Stream("plugbus")
	require.EqualValues(s.t, 2*orders, stream.Msgs)
}

func TestThreeProcessesShipExactlyOnceThroughKillsOfThemAndOfNATS(t *testing.T) {
	t.Parallel()
	servers := natstest.Spawn(t, 1)
	s := newNATSShop(t, servers.URL())
	s.start()
	s.keepOrdering()
	s.awaitShipments()
	for _, p := range s.parts() {
		p.Load().Kill()
	}
	s.start()
	s.awaitShipments()

	servers[0].Kill()
	s.awaitOrders()
	s.commerce.Load().Kill()
	s.commerce.start()
	s.awaitOrders()
	servers[0].Start()
	s.awaitShipments()
	s.requireNoRepeats(servers)
}

func TestThreeProcessesShipExactlyOnceWhenAClusterLosesItsLeader(t *testing.T) {
	t.Parallel()
	servers := natstest.Spawn(t, 3)
	s := newNATSShop(t, servers.URL())
	s.start()
	s.keepOrdering()
	s.awaitShipments()
	leader, _ := servers.Stream("plugbus")
	leader.Kill()
	s.awaitShipments()
	s.requireNoRepeats(servers)
}

// This follows "Move from sqlstore" in docs/howto/jetstream.md, step by step.
func TestTheShopMovesFromSQLiteToThreeProcessesWithItsBacklog(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	s := newNATSShop(t, url)
	whole := &natsPart{t: t, db: s.commerce.db}
	whole.start()
	s.commerce.Store(whole.Load())
	s.rest.Store(whole.Load())
	s.keepOrdering()
	s.awaitShipments()
	require.True(t, s.call(whole.Load().ConsoleURL+"/api/pause", "", `{"client":"shipping"}`, &struct{}{}))
	s.awaitOrders()

	require.NoError(t, whole.Load().Terminate())
	require.NotZero(t, whole.rows("plugbus_queue"))
	s.commerce.start()
	s.awaitOrders()
	for _, p := range []*natsPart{s.shipping, s.rest} {
		db, closeDB, err := database.Open(t.Context(), whole.db)
		require.NoError(t, err)
		copyModules(t, db, p.db)
		require.NoError(t, closeDB())
		p.start()
	}

	require.Contains(t, s.status("shipping").Problems, consoleapi.Paused)
	require.True(t, s.call(s.rest.Load().ConsoleURL+"/api/resume", "", `{"client":"shipping"}`, &struct{}{}))
	s.awaitShipments()
	s.requireExactlyOnce()
}

// copyModules copies a database but for its outbox, which the original sends.
func copyModules(t *testing.T, db *sql.DB, path string) {
	_, err := db.Exec(`VACUUM INTO ?`, path)
	require.NoError(t, err)
	copied, closeCopy, err := database.Open(t.Context(), path)
	require.NoError(t, err)
	_, err = copied.Exec(`DELETE FROM plugbus_relay`)
	require.NoError(t, err)
	require.NoError(t, closeCopy())
}

func TestTheConsoleOfOneProcessFindsAndMendsWhatFailedInAnother(t *testing.T) {
	t.Parallel()
	s, mail := newNATSShop(t, natstest.New(t).URL()), testenv.SMTP(t)
	s.rest.flags = append(s.rest.flags, "--smtp", mail.Addr)
	s.start()
	mail.Stop()
	s.order("only")
	s.until("both emails are dead letters", func() bool { return s.status("notification").Dead == 2 })

	console := s.commerce.Load().ConsoleURL
	var found, flow consoleapi.Traces
	require.True(t, s.call(console+"/api/events?q=order-shipped", "", "", &found))
	require.Len(t, found.Events, 1)
	require.True(t, s.call(console+"/api/flow?id="+found.Events[0].Flow+"&event="+found.Events[0].ID, "", "", &flow))
	var story []string
	for _, e := range flow.Events {
		for _, d := range e.Deliveries {
			if d.State == consoleapi.Dead {
				story = append(story, fmt.Sprint(e.Topic, " from ", e.Source, " died in ", d.Client))
				assert.Contains(t, d.Attempts[len(d.Attempts)-1].Error, mail.Addr)
			}
		}
	}
	require.ElementsMatch(t, []string{"order-placed from commerce died in notification", "order-shipped from shipping died in notification"}, story)

	mail.Start()
	var redriven consoleapi.Changed
	require.True(t, s.call(console+"/api/redrive", "", `{"client":"notification","all":true}`, &redriven))
	require.Equal(t, 2, redriven.Count)
	s.requireExactlyOnce()
	require.Len(t, mail.Emails(), 2)
}

func TestOneTraceRunsThroughThreeProcesses(t *testing.T) {
	t.Parallel()
	type span struct{ name, parent string }
	var spans sync.Map
	otlp := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var export collector.ExportTraceServiceRequest
		assert.NoError(t, proto.Unmarshal(body, &export))
		for _, resource := range export.ResourceSpans {
			for _, scope := range resource.ScopeSpans {
				for _, s := range scope.Spans {
					spans.Store(string(s.TraceId)+string(s.SpanId), span{s.Name, string(s.TraceId) + string(s.ParentSpanId)})
				}
			}
		}
	}))
	defer otlp.Close()
	s := newNATSShop(t, natstest.New(t).URL(), "OTEL_EXPORTER_OTLP_ENDPOINT="+otlp.URL)
	s.start()
	s.order("only")
	s.requireExactlyOnce()

	var ancestries []string
	for _, last := range spans.Range {
		var names []string
		for at, ok := last, true; ok; at, ok = spans.Load(at.(span).parent) {
			names = append(names, at.(span).name)
		}
		ancestries = append(ancestries, strings.Join(names, " < "))
	}
	require.Contains(t, ancestries, "process order-shipped < publish order-shipped < process order-placed < publish order-placed < POST /shops/{shopId}/orders")
}
