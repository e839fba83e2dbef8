package commerce_test

import (
	"encoding/json"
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
