package console_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

func TestRatesAreRightAtTheFirstLookAndFallToZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, console.Options{})
		_, err := bus.NewPublisher(r.client("idle", bus.ClientOptions{}), placedTopic)
		require.NoError(t, err)
		fivePerSecond := func(seconds int) {
			for range 5 * seconds {
				time.Sleep(200 * time.Millisecond)
				r.place(order{ID: "1"})
			}
		}

		fivePerSecond(2)
		assert.Equal(t, []consoleapi.Publication{
			{Client: "commerce", Topic: "order-placed", Count: 10, Rate: 5},
			{Client: "idle", Topic: "order-placed"},
			{Client: "shipping", Topic: "order-shipped", Count: 10, Rate: 5},
		}, get[consoleapi.Status](r, "status").Publications)

		fivePerSecond(30)
		r.flood()
		shipping := r.status("shipping")
		assert.EqualValues(t, 160, shipping.Published)
		assert.InDelta(t, 5, shipping.PublishedRate, 0.01)
		assert.InDelta(t, 5, shipping.HandledRate, 0.01)
		assert.Zero(t, r.status("idle").PublishedRate)

		time.Sleep(10 * time.Second)
		shipping = r.status("shipping")
		assert.Zero(t, shipping.PublishedRate+shipping.HandledRate)
		assert.EqualValues(t, 160, shipping.Published)
	})
}

func TestAStagedEventCountsWhenItIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, console.Options{})
		slow := r.client("slow", bus.ClientOptions{})
		shipped, err := bus.NewPublisher(slow, shippedTopic)
		require.NoError(t, err)
		subscribe(r, slow, placedTopic, func(ctx context.Context, e bus.Event[order]) error {
			defer time.Sleep(20 * time.Second)
			return shipped.Publish(ctx, e.Payload)
		})
		r.place(order{ID: "1"})
		assert.InDelta(t, 0.1, r.status("slow").PublishedRate, 0.001)
	})
}

func TestAClientThatDropsEventsIsFailingUntilOneIsHandled(t *testing.T) {
	r := newRig(t, console.Options{})
	subscribe(r, r.client("lossy", bus.ClientOptions{AtMostOnce: true}), placedTopic, func(_ context.Context, e bus.Event[order]) error {
		if e.Payload.Note != "" {
			return errors.New(e.Payload.Note)
		}
		return nil
	})
	r.place(order{ID: "1", Note: "no ink"})
	assert.Equal(t, "no ink", r.status("lossy").Error)
	assert.Equal(t, []consoleapi.Problem{consoleapi.Failing}, r.status("lossy").Problems)
	r.place(order{ID: "2"})
	assert.Empty(t, r.status("lossy").Problems)
}

func TestTheNewestDeadLettersErrorShowsInEveryProcess(t *testing.T) {
	onReplicas(t, func(t *testing.T, r, other *rig) {
		shows := func(want string) {
			t.Helper()
			require.Eventually(t, func() bool { return other.status("mail").DeadError == want }, 20*time.Second, 10*time.Millisecond, want)
		}
		r.place(refusedWith(noSuchUser, 0, 20)...)
		r.place(order{ID: "a", Note: "no ink"})
		shows("no ink")
		r.place(order{ID: "b", Note: "no paper"})
		shows("no paper")
		r.post("discard", `{"client":"mail","all":true,"q":"paper"}`)
		shows("no ink")
		r.post("discard", `{"client":"mail","all":true}`)
		shows("")
	})
}

func TestAModuleThatFailsInAnotherProcessShowsSo(t *testing.T) {
	onDurableStores(t, func(t *testing.T, open func() bus.Store) {
		r := billingRigOn(t, open(), errors.New("declined"), order{ID: "93"})
		other := emptyRig(t, open(), console.Options{AllowChanges: true})
		require.NoError(t, other.bus.RegisterElsewhere(bus.NewManifest("search", bus.Publishes(shippedTopic))))
		require.NoError(t, other.bus.RegisterOff(bus.NewManifest("reviews")))
		require.NoError(t, other.bus.Start(t.Context()))

		require.Eventually(t, func() bool { return other.status("billing").Error == "declined" }, time.Minute, 10*time.Millisecond)
		assert.Equal(t, []consoleapi.Problem{consoleapi.Failing}, other.status("billing").Problems)
		for _, name := range []string{"billing", "search", "reviews"} {
			assert.True(t, other.status(name).Elsewhere, name)
		}
		assert.False(t, r.status("billing").Elsewhere)
		assert.Empty(t, get[consoleapi.Status](other, "status").Publications)

		other.post("give-up", allOfBilling)
		assert.Empty(t, r.status("billing").Error)
	})
}
