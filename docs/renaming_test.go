package docs_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

type ParcelSent struct{ OrderID string }

type Tracker struct{ orders []string }

func (t *Tracker) onSent(_ context.Context, e bus.Event[ParcelSent]) error {
	t.orders = append(t.orders, e.Payload.OrderID)
	return nil
}

var ParcelSentTopic = bus.NewTopic[ParcelSent]("parcel-sent").FormerlyNamed("order-sent")

var TrackingManifest = bus.NewManifest("tracking",
	bus.FormerlyNamed("order-status"),
	bus.Subscribes(ParcelSentTopic, (*Tracker).onSent),
)

var TrackingReportManifest = bus.NewManifest("tracking-report",
	bus.Subscribes(ParcelSentTopic, (*Tracker).onSent, bus.FromOldest()),
)

// trackingDeploy is one version of an app, which is not yet started.
type trackingDeploy struct {
	*bus.Bus
	Tracker
	sent *bus.Publisher[ParcelSent]
}

func deployTracking(t *testing.T, db *sql.DB, topic bus.Topic[ParcelSent], modules ...*bus.Manifest) *trackingDeploy {
	store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
	require.NoError(t, err)
	d := &trackingDeploy{}
	d.Bus, err = bus.New(bus.Options{Store: store})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Stop(context.Background())) })
	for _, module := range modules {
		client, err := d.Register(module)
		require.NoError(t, err)
		require.NoError(t, client.Bind(&d.Tracker))
	}
	warehouse, err := d.NewClient("warehouse", bus.ClientOptions{})
	require.NoError(t, err)
	d.sent, err = bus.NewPublisher(warehouse, topic)
	require.NoError(t, err)
	return d
}

func (d *trackingDeploy) handled(t *testing.T) []string {
	require.NoError(t, d.Start(t.Context()))
	require.NoError(t, d.Flush(t.Context()))
	return d.orders
}

func TestARenamedModuleGetsItsBacklogUnderTheTopicsFormerName(t *testing.T) {
	t.Parallel()
	db, oldTopic := testenv.SQLite(t), bus.NewTopic[ParcelSent]("order-sent")
	old := deployTracking(t, db, oldTopic, bus.NewManifest("order-status", bus.Subscribes(oldTopic, (*Tracker).onSent)))
	require.NoError(t, old.sent.Publish(t.Context(), ParcelSent{OrderID: "93"}))
	require.NoError(t, old.Stop(t.Context()))

	require.Equal(t, []string{"93"}, deployTracking(t, db, ParcelSentTopic, TrackingManifest).handled(t))
}

func TestARemovedModuleCollectsEventsUntilItIsForgotten(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), testenv.SQLite(t)
	require.NoError(t, deployTracking(t, db, ParcelSentTopic, TrackingManifest).Stop(ctx))
	b := deployTracking(t, db, ParcelSentTopic)
	require.NoError(t, b.Start(ctx))
	require.NoError(t, b.sent.Publish(ctx, ParcelSent{OrderID: "93"}))

	dropped, err := b.Forget(ctx, "tracking")
	require.NoError(t, err)
	require.Equal(t, 1, dropped)
}

func TestRetainedEventsAreReplayedAndReachANewModule(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), testenv.SQLite(t)
	b := deployTracking(t, db, ParcelSentTopic, TrackingManifest)
	require.NoError(t, b.sent.Publish(ctx, ParcelSent{OrderID: "93"}))
	require.Equal(t, []string{"93"}, b.handled(t))

	err := b.Replay(ctx, "tracking", time.Now().Add(-2*time.Hour))
	require.NoError(t, err)
	require.Equal(t, []string{"93", "93"}, b.handled(t))
	require.NoError(t, b.Stop(ctx))

	require.Equal(t, []string{"93"}, deployTracking(t, db, ParcelSentTopic, TrackingReportManifest).handled(t))
}
