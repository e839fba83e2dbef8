package buscron_test

import (
	"context"
	"database/sql"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buscron"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// deployment is one durable store, and the ticks that all its replicas have handled.
type deployment struct {
	*testing.T
	report
	db   *sql.DB
	open func() (bus.Store, error)
}

func onEachStore(t *testing.T, test func(*deployment)) {
	t.Parallel()
	for name, database := range map[string]func(testing.TB) *sql.DB{"sqlite": testenv.SQLite, "postgres": testenv.Postgres, "jetstream": testenv.SQLite} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := &deployment{T: t, db: database(t)}
			d.open = func() (bus.Store, error) { return sqlstore.Open(t.Context(), d.db, sqlstore.Options{}) }
			if name == "jetstream" {
				conn := natstest.Connect(t, natstest.New(t).URL())
				d.open = func() (bus.Store, error) {
					return natsstore.Open(t.Context(), conn, d.db, natsstore.Options{Partitions: 4})
				}
			}
			test(d)
		})
	}
}

func (d *deployment) newBus() *bus.Bus {
	store, err := d.open()
	require.NoError(d, err)
	b, err := bus.New(bus.Options{Store: store, Logger: slog.New(slog.NewTextHandler(d.Output(), nil))})
	require.NoError(d, err)
	d.Cleanup(func() { d.stop(b) })
	return b
}

// replica returns a bus that has not started, with these expressions for the topic "nightly".
func (d *deployment) replica(expressions ...string) *bus.Bus {
	b := d.newBus()
	client, err := b.NewClient("report", bus.ClientOptions{})
	require.NoError(d, err)
	_, err = bus.Subscribe(d.Context(), client, nightlyTopic, d.onTick)
	require.NoError(d, err)
	var schedules []buscron.Schedule
	for _, expression := range expressions {
		schedules = append(schedules, buscron.Schedule{Topic: nightlyTopic, Cron: expression, Seconds: true, Zone: "UTC"})
	}
	require.NoError(d, buscron.Register(d.Context(), b, "cron", schedules...))
	return b
}

func (d *deployment) start(expressions ...string) *bus.Bus {
	b := d.replica(expressions...)
	require.NoError(d, b.Start(d.Context()))
	return b
}

func (d *deployment) stop(b *bus.Bus) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	require.NoError(d, b.Stop(ctx))
}

func (d *deployment) untilTicks(n int) {
	require.Eventually(d, func() bool { return len(d.times()) >= n }, time.Minute, 10*time.Millisecond)
}

func (d *deployment) pendingTimers(b *bus.Bus) (n int) {
	all, err := b.Stats(d.Context())
	require.NoError(d, err)
	for _, s := range all {
		n += s.Timers
	}
	return n
}

// onceAt returns an expression for that second, which comes again only in a year.
func onceAt(at time.Time) string { return at.UTC().Format("5 4 15 2 1 *") }

// registerAhead stores a schedule for some of the next seconds, with a replica that ends before they come.
func (d *deployment) registerAhead(expression func(first time.Time) string) (first time.Time) {
	for lead := time.Second; ; lead *= 2 { // on a slow machine, the time may pass during the registration
		first = time.Now().Add(lead).Truncate(time.Second).Add(time.Second)
		if first.Second() > 55 { // the expression's seconds are in one minute
			first = first.Add(5 * time.Second)
		}
		b := d.replica(expression(first))
		d.stop(b)
		if time.Now().Before(first) {
			return first
		}
		_, err := d.db.ExecContext(d.Context(), "DELETE FROM plugbus_timers")
		require.NoError(d, err)
	}
}

func TestReplicasThatComeAndGoPublishEachTickOnce(t *testing.T) {
	onEachStore(t, func(d *deployment) {
		const everySecond = "* * * * * *"
		first := d.start(everySecond)
		d.start(everySecond)
		d.untilTicks(2)
		d.stop(first)
		d.start(everySecond)
		d.untilTicks(len(d.times()) + 2)
		times := d.times()
		require.True(d, slices.IsSortedFunc(times, time.Time.Compare), "%v", times)
		require.Equal(d, slices.CompactFunc(slices.Clone(times), time.Time.Equal), times)
	})
}

func TestAfterDowntimeTheLatestMissedTickComesOnce(t *testing.T) {
	onEachStore(t, func(d *deployment) {
		threeSeconds := func(first time.Time) string { return first.Format("5-") + onceAt(first.Add(2*time.Second)) }
		first := d.registerAhead(threeSeconds)
		last := first.Add(2 * time.Second)
		time.Sleep(time.Until(last))

		b := d.start(threeSeconds(first))
		d.start(threeSeconds(first))
		d.untilTicks(1)
		require.NoError(d, b.Flush(d.Context()))
		require.Equal(d, []time.Time{last.UTC()}, d.times())
		require.Equal(d, 1, d.pendingTimers(b), "the next year's")

		// Days later the timer's event comes again, as it may after a crash.
		_, err := d.db.ExecContext(d.Context(), "DELETE FROM plugbus_keys WHERE expires_at < $1", time.Now().AddDate(0, 0, 300).UnixMicro())
		require.NoError(d, err)
		require.NoError(d, b.Replay(d.Context(), "cron", time.Time{}))
		require.NoError(d, b.Flush(d.Context()))
		require.Len(d, d.times(), 1)
	})
}

func TestAChangedOrRemovedScheduleLeavesNoTickAndNoTimer(t *testing.T) {
	for name, remaining := range map[string][]string{"changed": {"0 0 0 29 2 *"}, "removed": nil} {
		t.Run(name, func(t *testing.T) {
			onEachStore(t, func(d *deployment) {
				at := d.registerAhead(onceAt)
				b := d.start(remaining...)
				time.Sleep(time.Until(at))
				require.NoError(d, b.Flush(d.Context()))
				require.Empty(d, d.times())
				require.Equal(d, len(remaining), d.pendingTimers(b))
			})
		})
	}
}

func TestANewScheduleTicksBesideAnOldReplicaThatLacksIt(t *testing.T) {
	onEachStore(t, func(d *deployment) {
		d.start()
		// Of several topics' timers, some are in the old replica's partitions, wherever those are.
		topics := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
		var schedules []buscron.Schedule
		for _, name := range topics {
			schedules = append(schedules, buscron.Schedule{Topic: bus.NewTopic[buscron.Tick](name), Cron: "* * * * * *", Seconds: true, Zone: "UTC"})
		}
		b := d.newBus()
		require.NoError(d, buscron.Register(d.Context(), b, "cron", schedules...))
		client, err := b.NewClient("listener", bus.ClientOptions{PerProcess: true})
		require.NoError(d, err)
		reports := make([]report, len(topics))
		for i, s := range schedules {
			_, err := bus.Subscribe(d.Context(), client, s.Topic, reports[i].onTick)
			require.NoError(d, err)
		}
		require.NoError(d, b.Start(d.Context()))
		for i := range reports {
			require.Eventually(d, func() bool { return len(reports[i].times()) >= 3 }, time.Minute, 10*time.Millisecond, topics[i])
		}
	})
}
