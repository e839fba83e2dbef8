package console_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

const allOfBilling = `{"client":"billing","all":true}`

// billingRig has one subscriber, which answers every order with that error until the test ends.
func billingRig(t *testing.T, err error, orders ...order) *rig {
	r := emptyRig(t, bus.Store{}, console.Options{AllowChanges: true})
	r.placed = publisher(r, placedTopic)
	billing := r.client("billing", bus.ClientOptions{Workers: 2, Retry: bus.Retry{Min: time.Hour, Max: time.Hour}})
	subscribe(r, billing, placedTopic, func(context.Context, bus.Event[order]) error {
		if t.Context().Err() != nil {
			return nil
		}
		return err
	})
	t.Cleanup(func() { // or Stop would sit out the waits
		require.Eventually(t, func() bool {
			r.post("retry", allOfBilling)
			return r.status("billing").Backlog == 0
		}, time.Minute, 10*time.Millisecond)
	})
	require.NoError(t, r.bus.Start(t.Context()))
	for _, o := range orders {
		require.NoError(t, r.placed.Publish(t.Context(), o))
	}
	return r
}

func busyFor(wait time.Duration) error { return bus.RetryAfter(wait, errors.New("rate limited")) }

func (r *rig) waiting() []consoleapi.WaitingEvent {
	r.Helper()
	return get[consoleapi.WaitingEvents](r, "waiting?client=billing").Events
}

func TestWaitingEventsComeInPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := billingRig(t, busyFor(time.Hour), numbered(0, 200)...)
		synctest.Wait()
		assert.Equal(t, new(200), r.status("billing").Waiting)

		first := get[consoleapi.WaitingEvents](r, "waiting?client=billing")
		second := get[consoleapi.WaitingEvents](r, "waiting?client=billing&after="+strconv.FormatInt(first.Next, 10))
		assert.Len(t, first.Events, 100)
		assert.Len(t, second.Events, 100)
		assert.Zero(t, second.Next)
	})
}

func TestRetryingAFailedEventNowSpendsAnAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := billingRig(t, errors.New("declined"), order{ID: "93"})
		synctest.Wait()
		assert.Equal(t, 1, r.post("retry", allOfBilling))
		synctest.Wait()
		assert.Equal(t, 2, r.waiting()[0].Attempts)
	})
}

func TestGivingUpAllSparesTheEventsBehindThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 2_500 // more than are read at a time
		r := billingRig(t, busyFor(time.Hour), append(numbered(0, keys), numbered(0, keys)...)...)
		synctest.Wait()
		assert.Equal(t, keys, r.post("give-up", allOfBilling))
		synctest.Wait()
		assert.Equal(t, keys, r.status("billing").Dead)
		assert.Equal(t, new(keys), r.status("billing").Waiting)
	})
}

func TestOverviewShowsAModuleThatIsProbing(t *testing.T) {
	t.Parallel()
	page := billingRig(t, errors.New("bank is down"), numbered(0, 40)...).open("")
	page.WaitForText(".module.bad", "probing")
	page.WaitForText(".attention", "only as probes")
}
