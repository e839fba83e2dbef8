package analytics_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/internal/testenv/sqlitetest"
	"github.com/plugbus/plugbus/modules/analytics"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

func TestEachOrderCountsOnceForItsShop(t *testing.T) {
	var service *analytics.Service
	fake := bustest.Start(t, busfx.Register(analytics.Module), fx.Supply(sqlitetest.Open(t)), fx.Populate(&service))

	for range 2 {
		for _, order := range []commerceevents.OrderPlaced{
			{ShopID: "mugshop", OrderID: "1"}, {ShopID: "mugshop", OrderID: "2"}, {ShopID: "hatshop", OrderID: "1"},
		} {
			require.NoError(t, bustest.DeliverTwice(fake, commerceevents.OrderPlacedTopic, order))
		}
		shipped := shippingevents.OrderShipped{ShopID: "mugshop", OrderID: "1"}
		require.NoError(t, bustest.DeliverTwice(fake, shippingevents.OrderShippedTopic, shipped))
	}

	for shop, want := range map[string]analytics.Stats{"mugshop": {Placed: 2, Shipped: 1}, "hatshop": {Placed: 1}, "unknown": {}} {
		stats, err := service.Stats(t.Context(), shop)
		require.NoError(t, err)
		require.Equal(t, want, stats, shop)
	}
}
