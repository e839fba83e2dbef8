package busotel_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busotel"
)

// scrape returns what Prometheus would see, by name and the labels that vary. A
// histogram appears as its sum.
func (a *app) scrape() map[string]float64 {
	families, err := a.registry.Gather()
	require.NoError(a.t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			labels := map[string]string{}
			for _, pair := range m.GetLabel() {
				labels[pair.GetName()] = pair.GetValue()
			}
			name := strings.TrimSpace(strings.Join([]string{
				family.GetName(), labels["plugbus_client"], labels["messaging_destination_name"], labels["error_type"]}, " "))
			require.NotContains(a.t, values, name, "another label varies")
			values[name] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
		}
	}
	return values
}

func TestPublishesAndAttemptsAreCountedAndTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, bus.Store{})
		options := twice()
		options.Timeout = 3 * time.Second
		a.subscribe(a.client("mail", options), placed, func(ctx context.Context, e bus.Event[string]) error {
			switch e.Payload {
			case "hangs":
				<-ctx.Done()
				return ctx.Err()
			case "fails":
				return fmt.Errorf("attempt %d failed", e.Attempt)
			}
			time.Sleep(time.Second)
			return nil
		})
		p := a.publisher(a.client("shop", twice()), placed)
		for _, order := range []string{"1", "2", "hangs", "fails"} {
			require.NoError(t, p.Publish(t.Context(), order))
		}
		a.drain()
		require.NoError(t, a.Stop(t.Context()))
		require.ErrorIs(t, p.Publish(t.Context(), "late"), bus.ErrStopped)

		require.Subset(t, a.scrape(), map[string]float64{
			"messaging_client_sent_messages_total shop placed":             4,
			"messaging_client_sent_messages_total shop placed stopped":     1,
			"messaging_client_consumed_messages_total mail placed":         2,
			"messaging_client_consumed_messages_total mail placed timeout": 2,
			"messaging_client_consumed_messages_total mail placed _OTHER":  2,
			"messaging_process_duration_seconds mail placed":               2,
			"messaging_process_duration_seconds mail placed timeout":       6,
			"plugbus_retries_total mail":                                   2,
			"plugbus_dead_letters mail":                                    2,
		})
	})
}

func TestGaugesFollowTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, bus.Store{})
		release := make(chan struct{})
		mail := a.client("mail", bus.ClientOptions{MaxBacklog: 2})
		a.subscribe(mail, placed, func(context.Context, bus.Event[string]) error {
			<-release
			return bus.Permanent(errors.New("no such address"))
		})
		require.NoError(t, a.Start(t.Context()))
		p := a.publisher(mail, placed)
		require.NoError(t, errors.Join(p.Publish(t.Context(), "1"), p.Publish(t.Context(), "2")))
		require.ErrorIs(t, p.Publish(t.Context(), "3"), bus.ErrFull)
		time.Sleep(2*time.Minute - 2*time.Second)
		require.NoError(t, a.Pause(t.Context(), "mail"))

		got := a.scrape()
		close(release)
		require.Subset(t, got, map[string]float64{
			"plugbus_backlog mail": 2, "plugbus_backlog_limit mail": 2, "plugbus_backlog_age_seconds mail": 120,
			"plugbus_dead_letters mail": 0, "plugbus_paused mail": 1, "plugbus_stuck mail": 1,
			"plugbus_orphaned_topics mail": 0, "plugbus_store_up": 1,
			"messaging_client_operation_duration_seconds mail placed full": 2,
		})

		require.NoError(t, a.Resume(t.Context(), "mail"))
		a.drain()
		_, err := a.DiscardAll(t.Context(), "mail")
		require.NoError(t, err)
		require.Subset(t, a.scrape(), map[string]float64{
			"plugbus_backlog mail": 0, "plugbus_backlog_age_seconds mail": 0, "plugbus_paused mail": 0,
			"plugbus_stuck mail": 0, "plugbus_dropped_total mail": 2,
		})

		require.NoError(t, a.queues.Unregister())
		require.NotContains(t, a.scrape(), "plugbus_backlog mail")
	})
}

func TestASubscriptionToAllTopicsHasBoundedLabels(t *testing.T) {
	a := newApp(t, bus.Store{})
	audit := a.client("audit", twice())
	_, err := bus.SubscribeAll(t.Context(), audit, func(context.Context, bus.Event[any]) error { return nil })
	require.NoError(t, err)
	for i := range 300 {
		require.NoError(t, a.publisher(audit, bus.NewTopic[string](fmt.Sprint("topic-", i))).Publish(t.Context(), "93"))
	}
	a.drain()

	got := a.scrape()
	require.EqualValues(t, 1, got["messaging_client_consumed_messages_total audit topic-255"])
	require.EqualValues(t, 300-256, got["messaging_client_consumed_messages_total audit _OTHER"])
}

func TestTwoBusesOnOneMeterAddUp(t *testing.T) {
	first := newApp(t, bus.Store{})
	middleware, err := busotel.Middleware(first.options)
	require.NoError(t, err)
	second := &app{t: t}
	second.Bus, err = bus.New(bus.Options{Middleware: []bus.Middleware{middleware}})
	require.NoError(t, err)
	for _, a := range []*app{first, second} {
		require.NoError(t, a.publisher(a.client("shop", twice()), placed).Publish(t.Context(), "93"))
	}
	require.NoError(t, second.Stop(t.Context()))
	require.EqualValues(t, 2, first.scrape()["messaging_client_sent_messages_total shop placed"])
}
