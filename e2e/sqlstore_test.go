package e2e_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/shop/database"
	"github.com/plugbus/plugbus/internal/testenv"
)

const sqlPatience = 2 * time.Minute

// sqlFleet is replicas of the shop on one database, and customers who keep
// ordering. Each repeats its order, under one idempotency key, until it is accepted.
type sqlFleet struct {
	t        *testing.T
	location string
	flags    []string
	replicas []atomic.Pointer[testenv.ShopProcess]
	client   http.Client

	customers sync.WaitGroup
	closing   atomic.Bool
	accepted  atomic.Int64
	orders    sync.Map     // the accepted orders' IDs
	reused    atomic.Int64 // accepted orders that got the ID of an earlier one
}

// shopStarter is testenv.Shop or testenv.ReleasedShop.
type shopStarter func(t testing.TB, flags ...string) *testenv.ShopProcess

func startSQLFleet(t *testing.T, location string, replicas int) *sqlFleet {
	return startFleetOf(t, testenv.Shop, location, replicas)
}

func startFleetOf(t *testing.T, start shopStarter, location string, replicas int, flags ...string) *sqlFleet {
	f := &sqlFleet{t: t, location: location, flags: append(flags, "--db", location), replicas: make([]atomic.Pointer[testenv.ShopProcess], replicas)}
	f.client.Transport = &http.Transport{DisableKeepAlives: true}
	for i := range replicas {
		f.replicas[i].Store(start(t, f.flags...))
	}
	t.Cleanup(f.customers.Wait)
	for customer := range 4 {
		f.customers.Go(func() {
			for n := 0; !f.closing.Load() && t.Context().Err() == nil; n++ {
				for !f.order(fmt.Sprint(customer, "-", n)) && t.Context().Err() == nil {
					time.Sleep(20 * time.Millisecond)
				}
				time.Sleep(10 * time.Millisecond) // leaves the handlers a chance to keep up
			}
		})
	}
	return f
}

func (f *sqlFleet) call(method, path, key, body string, answer any) (status int) {
	ctx, cancel := context.WithTimeout(f.t.Context(), sqlPatience)
	defer cancel()
	url := f.replicas[rand.IntN(len(f.replicas))].Load().URL + "/shops/mugshop/" + path
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if !assert.NoError(f.t, err) {
		return 0
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", key)
	response, err := f.client.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	if json.NewDecoder(response.Body).Decode(answer) != nil {
		return 0
	}
	return response.StatusCode
}

func (f *sqlFleet) order(key string) (accepted bool) {
	var answer struct{ OrderID string }
	if f.call(http.MethodPost, "orders", key, `{"email":"a@example.com","items":[{"sku":"mug","quantity":1}]}`, &answer)/100 != 2 {
		return false
	}
	if _, repeated := f.orders.LoadOrStore(answer.OrderID, true); repeated {
		f.reused.Add(1)
	}
	f.accepted.Add(1)
	return true
}

// awaitWork returns at a random moment after more orders have been accepted and shipped.
func (f *sqlFleet) awaitWork() {
	accepted, shipped := f.accepted.Load()+10+rand.Int64N(30), f.totals().Shipped
	require.Eventually(f.t, func() bool {
		return f.accepted.Load() >= accepted && f.totals().Shipped > shipped
	}, sqlPatience, 10*time.Millisecond)
	time.Sleep(rand.N(50 * time.Millisecond))
}

type sqlTotals struct{ Placed, Shipped int64 }

func (f *sqlFleet) totals() (totals sqlTotals) {
	f.call(http.MethodGet, "stats", "", "", &totals)
	return totals
}

func (f *sqlFleet) killAndRestart(replica int) {
	f.replicas[replica].Load().Kill()
	f.replicas[replica].Store(testenv.Shop(f.t, f.flags...))
	f.awaitSuspects()
}

// awaitSuspects waits for the events that have a crash mark. Another kill during their next attempt would make a crash loop, and so a dead letter.
func (f *sqlFleet) awaitSuspects() {
	db, closeDB, err := database.Open(f.t.Context(), f.location)
	require.NoError(f.t, err)
	defer func() { require.NoError(f.t, closeDB()) }()
	newest := sqlCount(f.t, db, `SELECT coalesce(max(seq), 0) FROM plugbus_queue WHERE retry_at < 0`)
	left := fmt.Sprint(`SELECT count(*) FROM plugbus_queue WHERE seq <= `, newest)
	require.Eventually(f.t, func() bool { return sqlCount(f.t, db, left) == 0 }, sqlPatience, 10*time.Millisecond)
}

// requireExactlyOnce ends the load, and checks that every accepted order was shipped once.
func (f *sqlFleet) requireExactlyOnce() {
	stored := f.requireStoredOrdersShippedOnce()
	require.Equal(f.t, f.accepted.Load(), stored)
	require.Zero(f.t, f.reused.Load(), "orders share an ID")
}

// requireStoredOrdersShippedOnce ends the load, checks every module's account of
// the orders that the database has, and returns their number.
func (f *sqlFleet) requireStoredOrdersShippedOnce() int64 {
	f.closing.Store(true)
	f.customers.Wait()
	db, closeDB, err := database.Open(f.t.Context(), f.location)
	require.NoError(f.t, err)
	defer func() { require.NoError(f.t, closeDB()) }()
	const unhandled = `SELECT (SELECT count(*) FROM plugbus_outbox) + (SELECT count(*) FROM plugbus_queue) + (SELECT count(*) FROM plugbus_relay)`
	require.Eventually(f.t, func() bool { return sqlCount(f.t, db, unhandled) == 0 }, sqlPatience, 50*time.Millisecond)

	n := sqlCount(f.t, db, `SELECT count(*) FROM commerce_orders`)
	f.t.Logf("%d orders were accepted, and the database has %d", f.accepted.Load(), n)
	want := map[string]int64{"shipping_parcels JOIN commerce_orders USING (shop_id, order_id)": n, "shipping_parcels": n, "notification_emails": 2 * n}
	if !slices.Contains(f.flags, "--nats") {
		want["plugbus_events"], want["plugbus_dead"] = 2*n, 0
	}
	// A replica's pool may still hold dead connections, and JetStream may still hold events.
	require.EventuallyWithT(f.t, func(t *assert.CollectT) {
		assert.Equal(t, sqlTotals{n, n}, f.totals())
		for rows, count := range want {
			assert.Equal(t, count, sqlCount(f.t, db, `SELECT count(*) FROM `+rows), rows)
		}
	}, sqlPatience, 50*time.Millisecond)
	return n
}

func sqlCount(t *testing.T, db *sql.DB, query string) (n int64) {
	assert.NoError(t, db.QueryRow(query).Scan(&n))
	return n
}

func TestShopOnSQLiteShipsExactlyOnceThroughKills(t *testing.T) {
	t.Parallel()
	f := startSQLFleet(t, filepath.Join(t.TempDir(), "shop.db"), 1)
	for range 4 {
		f.awaitWork()
		f.killAndRestart(0)
	}
	f.requireExactlyOnce()
}

func TestReplicasOnPostgresShipExactlyOnceThroughKills(t *testing.T) {
	t.Parallel()
	f := startSQLFleet(t, testenv.PostgresURL(t), 3)
	for range 4 {
		f.awaitWork()
		f.killAndRestart(rand.IntN(3))
	}
	f.requireExactlyOnce()
}

func TestReplicasShipExactlyOnceThroughPostgresCrashes(t *testing.T) {
	t.Parallel()
	cluster := testenv.PostgresCluster(t)
	f := startSQLFleet(t, cluster.URL(), 2)
	for range 2 {
		f.awaitWork()
		require.NoError(t, cluster.Crash())
		require.NoError(t, cluster.Start())
	}
	f.awaitWork()
	f.requireExactlyOnce()
}

func TestReplicasShipEveryOrderOfAPromotedStandbyExactlyOnce(t *testing.T) {
	t.Parallel()
	pair := testenv.PostgresPair(t)
	f := startSQLFleet(t, pair.URL(), 2)
	f.awaitWork()
	pair.FallBehind()
	f.awaitWork()
	pair.FailOver()
	for range 2 {
		f.awaitWork()
	}
	require.Less(t, f.requireStoredOrdersShippedOnce(), f.accepted.Load(), "the standby was behind")
	for i := range f.replicas {
		require.Contains(t, f.replicas[i].Load().Log(), "failover")
	}
}

func TestReplicasBehindPgBouncerShipExactlyOnce(t *testing.T) {
	t.Parallel()
	f := startSQLFleet(t, testenv.PgBouncer(t, testenv.PostgresURL(t), "server_round_robin = 1")+testenv.ExecMode, 2)
	f.awaitWork()
	f.requireExactlyOnce()
}
