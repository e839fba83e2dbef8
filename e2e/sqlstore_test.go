package e2e_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/database"
	"github.com/plugbus/plugbus/internal/testenv"
)

const sqlPatience = 2 * time.Minute

// sqlFleet is replicas of the shop on one database, and customers who keep
// ordering. Each repeats its order, under one idempotency key, until it is accepted.
type sqlFleet struct {
	t        *testing.T
	location string
	replicas []atomic.Pointer[testenv.ShopProcess]
	client   http.Client

	customers sync.WaitGroup
	closing   atomic.Bool
	accepted  atomic.Int64
	orders    sync.Map // the accepted orders' IDs
}

func startSQLFleet(t *testing.T, location string, replicas int) *sqlFleet {
	f := &sqlFleet{t: t, location: location, replicas: make([]atomic.Pointer[testenv.ShopProcess], replicas)}
	f.client.Transport = &http.Transport{DisableKeepAlives: true}
	for i := range replicas {
		f.replicas[i].Store(testenv.Shop(t, "--db", location))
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
	_, repeated := f.orders.LoadOrStore(answer.OrderID, true)
	assert.False(f.t, repeated, "two orders have the ID %s", answer.OrderID)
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
	f.replicas[replica].Store(testenv.Shop(f.t, "--db", f.location))
}

// requireExactlyOnce ends the load, and checks every module's account of it.
func (f *sqlFleet) requireExactlyOnce() {
	f.closing.Store(true)
	f.customers.Wait()
	db, closeDB, err := database.Open(f.t.Context(), f.location)
	require.NoError(f.t, err)
	defer func() { require.NoError(f.t, closeDB()) }()
	const unhandled = `SELECT (SELECT count(*) FROM plugbus_outbox) + (SELECT count(*) FROM plugbus_queue)`
	require.Eventually(f.t, func() bool { return sqlCount(f.t, db, unhandled) == 0 }, sqlPatience, 50*time.Millisecond)

	n := f.accepted.Load()
	f.t.Logf("%d orders were accepted", n)
	require.EventuallyWithT(f.t, func(t *assert.CollectT) {
		assert.Equal(t, sqlTotals{n, n}, f.totals()) // a replica's pool may still hold dead connections
	}, sqlPatience, 50*time.Millisecond)
	for table, want := range map[string]int64{
		"commerce_orders": n, "shipping_parcels": n, "notification_emails": 2 * n, "plugbus_events": 2 * n, "plugbus_dead": 0,
	} {
		assert.Equal(f.t, want, sqlCount(f.t, db, `SELECT count(*) FROM `+table), table)
	}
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
