package docs_test

import (
	"context"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
	"github.com/plugbus/plugbus/modules/commerce"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping"
)

func TestEventsWaitForAModuleThatRunsElsewhereAndHasNeverStarted(t *testing.T) {
	t.Parallel()
	ctx, db, url := t.Context(), testenv.SQLite(t), natstest.New(t).URL()
	withCommerce := func(use func(*bus.Bus)) error {
		conn, err := nats.Connect(url, nats.MaxReconnects(-1), nats.RetryOnFailedConnect(true))
		if err != nil {
			return err
		}
		defer conn.Close() // after the bus has stopped

		store, err := natsstore.Open(ctx, conn, db, natsstore.Options{MaxBytes: 1 << 30})
		if err != nil {
			return err
		}
		modules := fx.Options(
			fx.Supply(db, bus.Options{Store: store}),
			busfx.Register(commerce.Module, shipping.Module.Elsewhere()),
		)
		var b *bus.Bus
		app := fx.New(modules, fx.NopLogger, fx.Populate(&b))
		if err := app.Start(ctx); err != nil {
			return err
		}
		use(b)
		return app.Stop(context.Background())
	}

	require.NoError(t, withCommerce(func(b *bus.Bus) {
		client, err := b.NewClient("test", bus.ClientOptions{})
		require.NoError(t, err)
		placed, err := bus.NewPublisher(client, commerceevents.OrderPlacedTopic)
		require.NoError(t, err)
		require.NoError(t, placed.Publish(ctx, commerceevents.OrderPlaced{ShopID: "mugshop", OrderID: "93"}))
		stats, err := b.Stats(ctx)
		require.NoError(t, err)
		backlogs := map[string]int{}
		for _, s := range stats {
			backlogs[s.Client] = s.Backlog
		}
		require.Equal(t, 1, backlogs["shipping"])
	}))
}
