package commerce_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"golang.org/x/sync/errgroup"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/internal/testenv/sqlitetest"
	"github.com/plugbus/plugbus/modules/commerce"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

var mugs = []commerceevents.Item{{SKU: "mug", Quantity: 2}}

func start(t *testing.T) (fake *bustest.Fake, service *commerce.Service) {
	fake = bustest.Start(t, busfx.Register(commerce.Module), fx.Supply(sqlitetest.Open(t)), fx.Populate(&service))
	return fake, service
}

func TestEachShopNumbersAndPublishesItsOrders(t *testing.T) {
	fake, service := start(t)

	for _, shop := range []string{"mugshop", "hatshop", "mugshop"} {
		_, err := service.PlaceOrder(t.Context(), commerce.Order{ShopID: shop, Email: "ada@example.com", Items: mugs})
		require.NoError(t, err)
	}

	require.Equal(t, []commerceevents.OrderPlaced{
		{ShopID: "mugshop", OrderID: "1", Email: "ada@example.com", Items: mugs},
		{ShopID: "hatshop", OrderID: "1", Email: "ada@example.com", Items: mugs},
		{ShopID: "mugshop", OrderID: "2", Email: "ada@example.com", Items: mugs},
	}, bustest.Published(fake, commerceevents.OrderPlacedTopic))
}

func TestOrderThatCannotBePublishedIsNotSaved(t *testing.T) {
	fake, service := start(t)
	order := commerce.Order{ShopID: "mugshop", Email: "ada@example.com", Items: mugs, IdempotencyKey: "k"}
	bustest.FailNextPublish(fake, commerceevents.OrderPlacedTopic, bus.ErrFull)

	_, err := service.PlaceOrder(t.Context(), order)
	require.ErrorIs(t, err, bus.ErrFull)
	id, err := service.PlaceOrder(t.Context(), order)

	require.NoError(t, err)
	require.Equal(t, "1", id)
	require.Len(t, bustest.Published(fake, commerceevents.OrderPlacedTopic), 1)
}

func TestRushOfOrdersTakesOnePlaceInTheQueueForAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := sqlitetest.Open(t)
		db.SetMaxOpenConns(1)
		var service *commerce.Service
		bustest.Start(t, busfx.Register(commerce.Module), fx.Supply(db), fx.Populate(&service))
		busy, err := db.Conn(t.Context())
		require.NoError(t, err)

		var rush errgroup.Group
		for range 20 {
			rush.Go(func() error {
				_, err := service.PlaceOrder(t.Context(), commerce.Order{ShopID: "mugshop", Email: "ada@example.com", Items: mugs})
				return err
			})
		}
		synctest.Wait()
		waiting := db.Stats().WaitCount

		require.NoError(t, busy.Close())
		require.NoError(t, rush.Wait())
		require.EqualValues(t, 1, waiting)
	})
}

func TestLargestOrderFitsInADurableEvent(t *testing.T) {
	fake, service := start(t)
	longest := strings.Repeat("<", 255) // JSON writes each as six bytes
	items := slices.Repeat([]commerceevents.Item{{SKU: longest, Quantity: 1_000_000}}, 300)

	_, err := service.PlaceOrder(t.Context(), commerce.Order{ShopID: longest, Email: strings.Repeat("&", 252) + "@a", Items: items})

	require.NoError(t, err)
	encoded, err := json.Marshal(bustest.Published(fake, commerceevents.OrderPlacedTopic)[0])
	require.NoError(t, err)
	require.Less(t, len(encoded), 512<<10)
}

func TestRequestsThatShareACommitAreEachSavedAndPublishedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := sqlitetest.Open(t)
		db.SetMaxOpenConns(1)
		var service *commerce.Service
		fake := bustest.Start(t, busfx.Register(commerce.Module), fx.Supply(db), fx.Populate(&service))
		mux := http.NewServeMux()
		service.Routes(mux)
		busy, err := db.Conn(t.Context())
		require.NoError(t, err)

		// The repeat of "a" rolls back the group, after the orders before it have been published in it.
		keys := []string{"a", "b", "a", "c"}
		answers := map[string][]*httptest.ResponseRecorder{}
		for _, key := range keys {
			body := strings.NewReader(`{"email":"ada@example.com","items":[{"sku":"mug","quantity":2}]}`)
			request := httptest.NewRequest(http.MethodPost, "/shops/mugshop/orders", body)
			request.Header.Set("Idempotency-Key", key)
			answer := httptest.NewRecorder()
			answers[key] = append(answers[key], answer)
			go mux.ServeHTTP(answer, request)
			synctest.Wait()
		}
		require.NoError(t, busy.Close())
		synctest.Wait()

		for _, key := range keys {
			require.Equal(t, http.StatusCreated, answers[key][0].Code)
		}
		require.Equal(t, answers["a"][0].Body.String(), answers["a"][1].Body.String())
		var published []string
		for _, order := range bustest.Published(fake, commerceevents.OrderPlacedTopic) {
			published = append(published, order.OrderID)
		}
		require.ElementsMatch(t, []string{"1", "2", "3"}, published)
	})
}

func TestOrderFollowsItsCallersTransaction(t *testing.T) {
	db := sqlitetest.Open(t)
	var service *commerce.Service
	fake := bustest.Start(t, busfx.Register(commerce.Module), fx.Supply(db), fx.Populate(&service))
	declined := errors.New("declined")

	err := bus.Transact(t.Context(), db, func(ctx context.Context, _ *sql.Tx) error {
		_, err := service.PlaceOrder(ctx, commerce.Order{ShopID: "mugshop", Email: "ada@example.com", Items: mugs})
		require.NoError(t, err)
		return declined
	})

	require.ErrorIs(t, err, declined)
	require.Empty(t, bustest.Published(fake, commerceevents.OrderPlacedTopic))
}
