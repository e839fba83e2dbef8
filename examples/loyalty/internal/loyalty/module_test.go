package loyalty_test

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	_ "modernc.org/sqlite"

	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/examples/loyalty/internal/loyalty"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

func openDB(t testing.TB) *sql.DB {
	db, err := sql.Open("sqlite", ":memory:")
	require.NoError(t, err)
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func TestRepeatedEventEarnsPointsOnce(t *testing.T) {
	var service *loyalty.Service
	fake := bustest.Start(t, busfx.Register(loyalty.Module), fx.Supply(openDB(t)), fx.Populate(&service))
	order := commerceevents.OrderPlaced{ShopID: "mugshop", Email: "ada@example.com", Items: []commerceevents.Item{{SKU: "mug", Quantity: 2}}}

	require.NoError(t, bustest.DeliverTwice(fake, commerceevents.OrderPlacedTopic, order))

	points, err := service.Points(t.Context(), "mugshop", "ada@example.com")
	require.NoError(t, err)
	require.Equal(t, 20, points)
}
