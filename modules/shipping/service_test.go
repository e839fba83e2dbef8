package shipping_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/internal/testenv/sqlitetest"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

var (
	order   = commerceevents.OrderPlaced{ShopID: "mugshop", OrderID: "93"}
	shipped = []shippingevents.OrderShipped{{ShopID: "mugshop", OrderID: "93"}}
)

func TestPlacedOrderShips(t *testing.T) {
	fake := bustest.Start(t, busfx.Register(shipping.Module), fx.Supply(sqlitetest.Open(t)))

	require.NoError(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, order))

	require.Equal(t, shipped, bustest.Published(fake, shippingevents.OrderShippedTopic))
}

func TestRepeatedOrderShipsOnce(t *testing.T) {
	var service *shipping.Service
	fake := bustest.Start(t, busfx.Register(shipping.Module), fx.Supply(sqlitetest.Open(t)), fx.Populate(&service))

	require.NoError(t, bustest.DeliverTwice(fake, commerceevents.OrderPlacedTopic, order))
	require.NoError(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, order))

	require.Equal(t, shipped, bustest.Published(fake, shippingevents.OrderShippedTopic))
	parcels, err := service.Parcels(t.Context(), "mugshop", bus.ID{}, 10)
	require.NoError(t, err)
	require.Len(t, parcels, 1)
}

func TestOrderShipsAfterAFailedPublish(t *testing.T) {
	fake := bustest.Start(t, busfx.Register(shipping.Module), fx.Supply(sqlitetest.Open(t)))
	broken := errors.New("broken")
	bustest.FailNextPublish(fake, shippingevents.OrderShippedTopic, broken)

	require.ErrorIs(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, order), broken)
	require.NoError(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, order))

	require.Equal(t, shipped, bustest.Published(fake, shippingevents.OrderShippedTopic))
}
