package busotel_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"

	"github.com/plugbus/plugbus/bus"
)

func TestProbingShowsUntilAnOutageEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, bus.Store{})
		var mended atomic.Bool
		mail := a.client("mail", bus.ClientOptions{Workers: 2})
		a.subscribe(mail, placed, func(context.Context, bus.Event[string]) error {
			if mended.Load() {
				return nil
			}
			return errors.New("smtp is down")
		})
		p := a.publisher(mail, placed)
		require.NoError(t, a.Start(t.Context()))
		for i := range 40 {
			require.NoError(t, p.Publish(t.Context(), strconv.Itoa(i)))
		}
		synctest.Wait()
		require.Subset(t, a.scrape(), map[string]float64{"plugbus_probing mail": 1})

		mended.Store(true)
		require.NoError(t, a.Flush(t.Context()))
		require.Subset(t, a.scrape(), map[string]float64{"plugbus_probing mail": 0, "plugbus_waiting mail": 0})
	})
}

func TestEachRetryAfterIsAnAttemptAndGivingUpIsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, bus.Store{})
		mail := a.client("mail", bus.ClientOptions{Workers: 2})
		a.subscribe(mail, placed, func(context.Context, bus.Event[string]) error {
			return bus.RetryAfter(time.Minute, errors.New("rate limited"))
		})
		p, id := a.publisher(mail, placed), bus.NewID()
		require.NoError(t, a.Start(t.Context()))
		require.NoError(t, p.Publish(t.Context(), "93", bus.WithID(id)))
		time.Sleep(150 * time.Second)
		assert.Subset(t, a.scrape(), map[string]float64{"plugbus_waiting mail": 1, "plugbus_probing mail": 0})

		_, err := a.GiveUp(t.Context(), "mail", id)
		require.NoError(t, err)
		time.Sleep(time.Hour)
		require.Subset(t, a.scrape(), map[string]float64{
			"plugbus_waiting mail": 0, "plugbus_dead_letters mail": 1, "plugbus_retries_total mail": 3,
			"messaging_client_consumed_messages_total mail placed _OTHER": 3,
		})
		for _, span := range a.named("process placed", 3) {
			require.Equal(t, "1", attributesOf(span)["plugbus.attempt"])
			require.Equal(t, codes.Error, span.Status().Code)
		}
	})
}

func TestPendingTimersAreCountedForTheirPublisher(t *testing.T) {
	a := newApp(t, bus.Store{})
	p := a.publisher(a.client("orders", bus.ClientOptions{}), placed)
	require.NoError(t, a.Start(t.Context()))
	require.NoError(t, p.Publish(t.Context(), "93", bus.Timer("93"), bus.After(time.Hour)))
	require.Subset(t, a.scrape(), map[string]float64{"plugbus_timers orders": 1})
	require.NoError(t, p.Cancel(t.Context(), "93"))
	require.Subset(t, a.scrape(), map[string]float64{"plugbus_timers orders": 0})
}
