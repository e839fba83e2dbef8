package bustest_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
)

// rateLimited subscribes a handler that asks for a minute's wait at its first calls, and lists the orders that it then takes.
func rateLimited(t testing.TB, fake *bustest.Fake, refusals int) (taken *[]string) {
	taken = new([]string)
	on(t, newClient(t, fake, "mail", bus.ClientOptions{}), placedTopic, func(_ context.Context, e bus.Event[placed]) error {
		if e.Payload.Order == "limited" && refusals > 0 {
			refusals--
			return bus.RetryAfter(time.Minute, nil)
		}
		*taken = append(*taken, e.Payload.Order)
		return nil
	})
	return taken
}

func TestAdvanceDrivesRetryAfter(t *testing.T) {
	fake := bustest.New(t)
	taken := rateLimited(t, fake, 3)
	placeOrders(t, fake, "limited", "other")
	require.NoError(t, fake.Bus().Flush(t.Context()))
	require.NoError(t, fake.Advance(3*time.Minute-time.Nanosecond))
	require.Equal(t, []string{"other"}, *taken)
	require.NoError(t, fake.Advance(time.Nanosecond))
	require.Equal(t, []string{"other", "limited"}, *taken)
}

func TestStopReportsAnEventThatStillWaits(t *testing.T) {
	fake := bustest.New(t)
	rateLimited(t, fake, 1)
	placeOrders(t, fake, "limited")
	require.ErrorContains(t, fake.Bus().Stop(t.Context()), "call Fake.Advance before Stop")
}

func TestChaosWaitsOutRetryAfterButNotForEver(t *testing.T) {
	limitedFor := func(refusals int) scenario {
		return func(t testing.TB) func() {
			fake := bustest.New(t)
			taken := rateLimited(t, fake, refusals)
			placeOrders(t, fake, "limited")
			return func() { require.Contains(t, *taken, "limited") }
		}
	}
	bustest.Chaos(t, bustest.ChaosOptions{}, limitedFor(20))
	failure := failureOf(t, func(t testing.TB) { bustest.Chaos(t, bustest.ChaosOptions{}, limitedFor(1000)) })
	require.Contains(t, failure, "its queue does not empty")
}

func TestChaosWaitsOutOneRetryAfterForEachOfManyEvents(t *testing.T) {
	const orders = 150
	bustest.Chaos(t, bustest.ChaosOptions{Runs: 3}, func(t testing.TB) func() {
		fake := bustest.New(t)
		refused := map[bus.ID]bool{}
		on(t, newClient(t, fake, "mail", bus.ClientOptions{}), placedTopic, func(_ context.Context, e bus.Event[placed]) error {
			if refused[e.ID] {
				return nil
			}
			refused[e.ID] = true
			return bus.RetryAfter(time.Minute, nil)
		})
		placeOrders(t, fake, slices.Repeat([]string{"one key"}, orders)...)
		return func() { require.Len(t, refused, orders) }
	})
}

func TestChaosLetsAllLaterKeysPassOneEvent(t *testing.T) {
	const orders = 200
	passed := 0
	bustest.Chaos(t, bustest.ChaosOptions{}, func(t testing.TB) func() {
		fake := bustest.New(t)
		taken := rateLimited(t, fake, 0)
		for n := range orders {
			placeOrders(t, fake, strconv.Itoa(n))
			if n%10 == 0 {
				require.NoError(t, fake.Advance(0))
			}
		}
		return func() {
			for early := range 10 {
				if slices.Index(*taken, strconv.Itoa(early)) > slices.Index(*taken, strconv.Itoa(orders-1)) {
					passed++
					return
				}
			}
		}
	})
	require.Greater(t, passed, 40, "runs in which one of the first events came after the last")
}
