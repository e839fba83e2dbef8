package docs_test

import (
	"context"
	"database/sql"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buscron"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
)

type ReviewDue struct{ OrderID string }

type reviewReminders struct{ reviewDue *bus.Publisher[ReviewDue] }

func (s *reviewReminders) remindLater(ctx context.Context, id string) error {
	return s.reviewDue.Publish(ctx, ReviewDue{OrderID: id}, bus.After(72*time.Hour))
}

func TestADelayedEventArrivesAfterItsDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, topic, arrived := t.Context(), bus.NewTopic[ReviewDue]("review-due"), make(chan time.Time, 1)
		b, err := bus.New(bus.Options{})
		require.NoError(t, err)
		client, err := b.NewClient("reviews", bus.ClientOptions{})
		require.NoError(t, err)
		_, err = bus.Subscribe(ctx, client, topic, func(context.Context, bus.Event[ReviewDue]) error {
			arrived <- time.Now()
			return nil
		})
		require.NoError(t, err)
		reviewDue, err := bus.NewPublisher(client, topic)
		require.NoError(t, err)
		require.NoError(t, b.Start(ctx))

		published := time.Now()
		require.NoError(t, (&reviewReminders{reviewDue}).remindLater(ctx, "93"))

		require.Equal(t, 72*time.Hour, (<-arrived).Sub(published))
		require.NoError(t, b.Stop(ctx))
	})
}

type Overdue struct{ OrderID string }

var OverdueTopic = bus.NewTopic[Overdue]("overdue")

type Orders struct {
	db      *sql.DB
	overdue *bus.Publisher[Overdue]
}

func (s *Orders) DB() *sql.DB { return s.db }

func (s *Orders) Place(ctx context.Context, id string) error {
	return bus.Transact(ctx, s.db, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES ($1, 'open')", id); err != nil {
			return err
		}
		return s.overdue.Publish(ctx, Overdue{OrderID: id}, bus.Timer(id), bus.After(15*time.Minute))
	})
}

func (s *Orders) Pay(ctx context.Context, id string) error {
	return bus.Transact(ctx, s.db, func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, "UPDATE orders SET state = 'paid' WHERE id = $1 AND state = 'open'", id); err != nil {
			return err
		}
		return s.overdue.Cancel(ctx, id)
	})
}

// The timer may have fallen due just before the payment, so check the state.
func (s *Orders) onOverdue(ctx context.Context, tx *sql.Tx, e bus.Event[Overdue]) error {
	_, err := tx.ExecContext(ctx, "UPDATE orders SET state = 'expired' WHERE id = $1 AND state = 'open'", e.Payload.OrderID)
	return err
}

var NightlyTopic = bus.NewTopic[buscron.Tick]("nightly")

var CronModule = buscron.Module("cron",
	buscron.Schedule{Topic: NightlyTopic, Cron: "30 2 * * *", Zone: "Europe/Berlin"},
)

// The tick may come late, so go by the time that it stands for.
func (s *Orders) onNightly(ctx context.Context, tx *sql.Tx, e bus.Event[buscron.Tick]) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO reports SELECT $1, count(*) FROM orders", e.Payload.At.Format(time.DateOnly))
	return err
}

func TestAnUnpaidOrderExpiresAndEachNightHasAReport(t *testing.T) {
	db := openDB(t)
	_, err := db.Exec("CREATE TABLE orders (id TEXT, state TEXT); CREATE TABLE reports (day TEXT PRIMARY KEY, orders INTEGER)")
	require.NoError(t, err)
	var orders *Orders
	module := busfx.NewModule(bus.NewManifest("orders",
		bus.Publishes(OverdueTopic),
		bus.SubscribesTx(OverdueTopic, (*Orders).onOverdue),
		bus.SubscribesTx(NightlyTopic, (*Orders).onNightly),
	), fx.Provide(func(overdue *bus.Publisher[Overdue]) *Orders { return &Orders{db, overdue} }), fx.Populate(&orders))
	fake := bustest.Start(t, busfx.Register(module, CronModule))

	require.NoError(t, orders.Place(t.Context(), "paid"))
	require.NoError(t, orders.Place(t.Context(), "unpaid"))
	require.NoError(t, orders.Pay(t.Context(), "paid"))
	require.NoError(t, fake.Advance(3*24*time.Hour))

	require.Equal(t, []Overdue{{OrderID: "unpaid"}}, bustest.Published(fake, OverdueTopic))
	var expired string
	var reports int
	require.NoError(t, db.QueryRow("SELECT id, (SELECT count(*) FROM reports) FROM orders WHERE state = 'expired'").Scan(&expired, &reports))
	require.Equal(t, "unpaid", expired)
	require.Len(t, bustest.Published(fake, NightlyTopic), reports)
	require.GreaterOrEqual(t, reports, 2, "72 hours may have a night fewer when the clock is put back")
}
