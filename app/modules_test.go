package app_test

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/app"
	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/bus/topology/topologytest"
	"github.com/plugbus/plugbus/modules/analytics"
	"github.com/plugbus/plugbus/modules/commerce"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/notification"
	"github.com/plugbus/plugbus/modules/shipping"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

func TestBoundaries(t *testing.T) { topologytest.Boundaries(t, "../modules", app.Modules) }

func TestContracts(t *testing.T) { topologytest.Contracts(t, "testdata/contracts", app.Modules) }

func TestChaosShipsCountsAndMailsEachOrderOnce(t *testing.T) {
	t.Parallel()
	const orders = 3
	bustest.Chaos(t, bustest.ChaosOptions{Runs: chaosRuns}, func(t testing.TB) func() {
		db, err := sql.Open("sqlite", ":memory:")
		require.NoError(t, err)
		db.SetMaxOpenConns(1) // each connection would have a database of its own
		t.Cleanup(func() { require.NoError(t, db.Close()) })
		var (
			shop    *commerce.Service
			parcels *shipping.Service
			emails  *notification.Service
			counts  *analytics.Service
		)
		fake := bustest.Start(t, busfx.Register(app.Modules...), fx.Supply(db), fx.Populate(&shop, &parcels, &emails, &counts))
		for range orders {
			_, err := shop.PlaceOrder(t.Context(), commerce.Order{
				ShopID: "mugshop", Email: "ada@example.com", Items: []commerceevents.Item{{SKU: "mug", Quantity: 1}},
			})
			require.NoError(t, err)
		}

		return func() {
			stats, err := counts.Stats(t.Context(), "mugshop")
			require.NoError(t, err)
			require.Equal(t, analytics.Stats{Placed: orders, Shipped: orders}, stats)
			made, err := parcels.Parcels(t.Context(), "mugshop", bus.ID{}, 100)
			require.NoError(t, err)
			require.Len(t, made, orders)
			require.Len(t, bustest.Published(fake, shippingevents.OrderShippedTopic), orders)
			written, err := emails.Emails(t.Context(), "mugshop", bus.ID{}, 100)
			require.NoError(t, err)
			require.Len(t, written, 2*orders)
		}
	})
}
