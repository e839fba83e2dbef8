package console_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv/browsertest"
)

// gateway stands between the browser and a console. It counts the requests of each route, and can answer in the console's place.
type gateway struct {
	console  http.Handler
	mu       sync.Mutex
	requests map[string]int
	handlers map[string]http.HandlerFunc
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	route := path.Base(r.URL.Path)
	g.mu.Lock()
	g.requests[route]++
	handler := g.handlers[route]
	g.mu.Unlock()
	if handler == nil {
		handler = g.console.ServeHTTP
	}
	handler(w, r)
}

// intercept gives the route to the handler, or with nil back to the console.
func (g *gateway) intercept(route string, handler http.HandlerFunc) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.handlers[route] = handler
}

// hang holds the route's requests until they are released.
func (g *gateway) hang(t *testing.T, route string) (release func()) {
	held, release := context.WithCancel(t.Context())
	g.intercept(route, func(w http.ResponseWriter, r *http.Request) {
		<-held.Done()
		g.console.ServeHTTP(w, r)
	})
	return release
}

func (g *gateway) count(route string) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.requests[route]
}

// awaitRefreshes waits until the page has asked for the status n more times.
func (g *gateway) awaitRefreshes(t *testing.T, n int) {
	want := g.count("status") + n
	require.Eventually(t, func() bool { return g.count("status") >= want }, time.Minute, 10*time.Millisecond)
}

func (r *rig) open(view string) *browsertest.Page {
	page, _ := r.openThroughGateway(view)
	return page
}

func (r *rig) openThroughGateway(view string) (*browsertest.Page, *gateway) {
	g := &gateway{console: r.console, requests: map[string]int{}, handlers: map[string]http.HandlerFunc{}}
	mux := http.NewServeMux()
	mux.Handle("/admin/bus/", g)
	server := httptest.NewServer(mux)
	r.Cleanup(server.Close)
	return browsertest.Open(r, server.URL+"/admin/bus#/"+view), g
}

func openStore(t *testing.T, db *sql.DB) bus.Store {
	store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
	require.NoError(t, err)
	return store
}

var departments = strings.Fields(`checkout accounts catalogue pricing inventory payments fraud tax invoicing warehouse shipping tracking
	returns refunds loyalty coupons reviews search recommendations support email sms ledger reporting audit`)

// largeAppKey is too long for a phone, and differs only at its end.
func largeAppKey(o order) string {
	return "tenants/acme-international-holdings/shops/mugshop/orders/" + o.ID
}

const mailboxError = "sending the confirmation email through smtp.example.com: 550 5.1.1 the mailbox is unavailable; " +
	"the receiving server says that it has never heard of this recipient, and asks not to be tried again"

// largeApp has 25 modules and 60 topics, and has placed orders 1 to 3. It has 13 problems: email has dead
// letters, and the last 12 other modules are paused. Only each module's topic NAME-created has events.
func largeApp(t *testing.T, options console.Options) *rig {
	r := emptyRig(t, bus.Store{}, options)
	topic := func(i int, verb string) bus.Topic[order] {
		return bus.NewTopic[order](departments[i] + "-" + verb).KeyedBy(largeAppKey)
	}
	publishes := func(c *bus.Client, topic bus.Topic[order]) *bus.Publisher[order] {
		p, err := bus.NewPublisher(c, topic)
		require.NoError(t, err)
		return p
	}
	ignore := func(context.Context, bus.Event[order]) error { return nil }
	for i, name := range departments {
		client := r.client(name, bus.ClientOptions{})
		created := publishes(client, topic(i, "created"))
		publishes(client, topic(i, "changed"))
		if i < 10 {
			publishes(client, topic(i, "archived"))
		}
		subscribe(r, client, topic((i*7+3)%len(departments), "changed"), ignore)
		if i == 0 {
			r.placed = created
			continue
		}
		subscribe(r, client, topic(i/3, "archived"), ignore)
		subscribe(r, client, topic((i-1)/3, "created"), func(ctx context.Context, e bus.Event[order]) error {
			if name == "email" {
				return bus.Permanent(errors.New(mailboxError))
			}
			return created.Publish(ctx, e.Payload)
		})
	}
	require.NoError(t, r.bus.Start(t.Context()))
	r.place(numbered(1, 3)...)
	for _, name := range departments[12:] {
		if name != "email" {
			require.NoError(t, r.bus.Pause(t.Context(), name))
		}
	}
	return r
}

// rigWithTwoCauses has n dead letters of each cause: mail refuses orders 1 to n, and panics on the next n.
func rigWithTwoCauses(t *testing.T, n int) *rig {
	r := newRig(t, console.Options{AllowChanges: true})
	r.broken.Store(true)
	r.place(numbered(1, n)...)
	for i := range n {
		r.place(order{ID: fmt.Sprint(n + 1 + i), Note: "panic"})
	}
	return r
}

func nth(selector string, n int) string { return fmt.Sprintf(":nth-child(%d of %s)", n, selector) }

func waitForCount(page *browsertest.Page, selector string, n int) {
	page.Wait(fmt.Sprintf("document.querySelectorAll(%q).length === %d", selector, n))
}
