package docs_test

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

func openDB(t testing.TB) *sql.DB { return testenv.SQLite(t) }

func TestPlacedOrderShips(t *testing.T) {
	fake := bustest.Start(t, busfx.Register(shipping.Module), fx.Supply(openDB(t)))
	order := commerceevents.OrderPlaced{ShopID: "mugshop", OrderID: "93"}

	require.NoError(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, order))

	want := []shippingevents.OrderShipped{{ShopID: "mugshop", OrderID: "93"}}
	require.Equal(t, want, bustest.Published(fake, shippingevents.OrderShippedTopic))
}

func TestRepeatedOrderShipsOnce(t *testing.T) {
	fake := bustest.Start(t, busfx.Register(shipping.Module), fx.Supply(openDB(t)))
	order := commerceevents.OrderPlaced{ShopID: "mugshop", OrderID: "93"}

	require.NoError(t, bustest.DeliverTwice(fake, commerceevents.OrderPlacedTopic, order))
	require.Len(t, bustest.Published(fake, shippingevents.OrderShippedTopic), 1)
}

func TestOrderThatCannotBeAnnouncedGetsNoParcel(t *testing.T) {
	order := commerceevents.OrderPlaced{ShopID: "mugshop", OrderID: "93"}

	var service *shipping.Service
	fake := bustest.Start(t, busfx.Register(shipping.Module), fx.Supply(openDB(t)), fx.Populate(&service))
	broken := errors.New("the store is down")
	bustest.FailNextPublish(fake, shippingevents.OrderShippedTopic, broken)

	require.ErrorIs(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, order), broken)

	parcels, err := service.Parcels(t.Context(), "mugshop", bus.ID{}, 10)
	require.NoError(t, err)
	require.Empty(t, parcels)
}

func TestEveryOrderShipsOnce(t *testing.T) {
	bustest.Chaos(t, bustest.ChaosOptions{Runs: 50}, func(t testing.TB) func() {
		fake := bustest.Start(t, busfx.Register(shipping.Module), fx.Supply(openDB(t)))
		for _, id := range []string{"1", "2", "3"} {
			order := commerceevents.OrderPlaced{ShopID: "mugshop", OrderID: id}
			require.NoError(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, order))
		}
		return func() {
			require.Len(t, bustest.Published(fake, shippingevents.OrderShippedTopic), 3)
		}
	})
}
