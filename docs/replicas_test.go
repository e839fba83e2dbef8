package docs_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
)

type PriceChanged struct{ Product string }

var PriceChangedTopic = bus.NewTopic[PriceChanged]("price-changed")

type PriceCache struct{ prices sync.Map }

var CacheManifest = bus.NewManifest("price-cache",
	bus.Configure(bus.ClientOptions{PerProcess: true}),
	bus.Subscribes(PriceChangedTopic, (*PriceCache).onPriceChanged),
)

func (c *PriceCache) onPriceChanged(_ context.Context, e bus.Event[PriceChanged]) error {
	c.prices.Delete(e.Payload.Product)
	return nil
}

func TestEveryReplicaClearsItsCache(t *testing.T) {
	db, ctx := openDB(t), t.Context()
	var publisher *bus.Publisher[PriceChanged]
	caches := map[*bus.Bus]*PriceCache{}
	for range 2 {
		store, err := sqlstore.Open(ctx, db, sqlstore.Options{})
		require.NoError(t, err)
		b, err := bus.New(bus.Options{Store: store})
		require.NoError(t, err)
		defer func() { require.NoError(t, b.Stop(ctx)) }()
		caches[b] = &PriceCache{}
		caches[b].prices.Store("mug", 12)
		client, err := b.Register(CacheManifest)
		require.NoError(t, err)
		require.NoError(t, client.Bind(caches[b]))
		pricing, err := b.NewClient("pricing", bus.ClientOptions{})
		require.NoError(t, err)
		publisher, err = bus.NewPublisher(pricing, PriceChangedTopic)
		require.NoError(t, err)
		require.NoError(t, b.Start(ctx))
	}

	require.NoError(t, publisher.Publish(ctx, PriceChanged{Product: "mug"}))
	for b, cache := range caches {
		require.NoError(t, b.Flush(ctx))
		_, cached := cache.prices.Load("mug")
		require.False(t, cached)
	}
}
