package analytics_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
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

func TestBatchCountsOnlyTheOrdersThatAreNew(t *testing.T) {
	db := sqlitetest.Open(t)
	var service *analytics.Service
	var placed *bus.Publisher[commerceevents.OrderPlaced]
	till := busfx.NewModule(bus.NewManifest("till", bus.Publishes(commerceevents.OrderPlacedTopic)), fx.Populate(&placed))
	fake := bustest.Start(t, busfx.Register(analytics.Module, till), fx.Supply(db), fx.Populate(&service))
	require.NoError(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, commerceevents.OrderPlaced{ShopID: "mugshop", OrderID: "1"}))

	// One commit queues them all, so they make one batch.
	require.NoError(t, bus.Transact(t.Context(), db, func(ctx context.Context, _ *sql.Tx) error {
		for _, order := range []commerceevents.OrderPlaced{
			{ShopID: "mugshop", OrderID: "1"}, {ShopID: "mugshop", OrderID: "2"}, {ShopID: "hatshop", OrderID: "2"},
			{ShopID: "mugshop", OrderID: "2"}, {ShopID: "mugshop", OrderID: "3"},
		} {
			require.NoError(t, placed.Publish(ctx, order))
		}
		return nil
	}))
	require.NoError(t, fake.Bus().Flush(t.Context()))

	for shop, want := range map[string]int{"mugshop": 3, "hatshop": 1} {
		stats, err := service.Stats(t.Context(), shop)
		require.NoError(t, err)
		require.Equal(t, want, stats.Placed, shop)
	}
}
