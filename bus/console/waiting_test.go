package console_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
	"github.com/plugbus/plugbus/internal/testenv"
)

const allOfBilling = `{"client":"billing","all":true}`

// billingRig has one subscriber, which answers every order with that error until the test ends.
func billingRig(t *testing.T, err error, orders ...order) *rig {
	return billingRigOn(t, bus.Store{}, err, orders...)
}

func billingRigOn(t *testing.T, store bus.Store, err error, orders ...order) *rig {
	r := emptyRig(t, store, console.Options{AllowChanges: true})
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
		assert.NotContains(t, second.Events, first.Events[99])
		assert.Zero(t, second.Next)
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

func TestStoredWaitingEventIsRetriedAndGivenUp(t *testing.T) {
	store, err := sqlstore.Open(t.Context(), testenv.SQLite(t), sqlstore.Options{})
	require.NoError(t, err)
	r := billingRigOn(t, store, errors.New("declined"), order{ID: "93"})
	spent := func(attempts int) {
		require.Eventually(t, func() bool {
			events := r.waiting()
			return len(events) == 1 && events[0].Attempts == attempts && len(r.attemptsOfLatest()) == attempts
		}, time.Minute, 10*time.Millisecond)
	}
	spent(1)
	assert.Equal(t, []consoleapi.Problem{consoleapi.Failing}, r.status("billing").Problems)
	assert.Equal(t, []string{"order-placed mugshop/93 billing:retrying"}, summary(r.search("")))
	assert.Equal(t, 1, r.post("retry", allOfBilling))
	spent(2)

	assert.Equal(t, 1, r.post("give-up", `{"client":"billing","ids":["`+r.waiting()[0].ID+`"]}`))
	assert.Equal(t, []string{"1 retried", "2 retried", "2 given-up"}, r.attemptsOfLatest())
	assert.Equal(t, []consoleapi.Problem{consoleapi.DeadLetters}, r.status("billing").Problems)
}

func TestOverviewShowsAModuleThatIsProbing(t *testing.T) {
	t.Parallel()
	page := billingRig(t, errors.New("bank is down"), numbered(0, 40)...).open("")
	page.WaitForText(".module.bad", "probing")
	page.WaitForText(".attention", "only as probes")
}

func (r *rig) attemptsOfLatest() (lines []string) {
	for _, a := range r.flowOf(r.search("")[0].Event)[0].Deliveries[0].Attempts {
		lines = append(lines, strconv.Itoa(a.Number)+" "+a.Outcome)
	}
	return lines
}

func TestFlowKeepsOnlyTheLatestOfEndlessRetryAfters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := billingRig(t, busyFor(time.Second), order{ID: "93"})
		time.Sleep(5 * time.Minute)
		assert.Equal(t, slices.Repeat([]string{"1 retried"}, 50), r.attemptsOfLatest())
		assert.Equal(t, []string{"order-placed mugshop/93 billing:retrying"}, summary(r.search("")))
	})
}

func TestGivingUpShowsInTheFlowAsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := billingRig(t, errors.New("declined"), order{ID: "93"})
		synctest.Wait()
		r.post("give-up", allOfBilling)
		assert.Equal(t, []string{"1 retried", "1 given-up"}, r.attemptsOfLatest())
		assert.Equal(t, []string{"order-placed mugshop/93 billing:dead"}, summary(r.search("")))
	})
}

func TestEventThatWasGivenUpIsNoLongerFailingOrRetrying(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := billingRig(t, errors.New("declined"), order{ID: "93"})
		time.Sleep(10 * time.Second)
		require.NoError(t, r.placed.Publish(t.Context(), order{ID: "93"}))
		time.Sleep(time.Second)
		r.post("retry", allOfBilling)
		time.Sleep(10 * time.Second)

		r.post("pause", `{"client":"billing"}`) // keeps the second event in the backlog
		defer r.post("resume", `{"client":"billing"}`)
		r.post("give-up", allOfBilling)
		r.post("discard", allOfBilling)
		synctest.Wait()
		assert.Equal(t, []consoleapi.Problem{consoleapi.Paused}, r.status("billing").Problems)
		assert.Equal(t, []string{"order-placed mugshop/93 billing:waiting", "order-placed mugshop/93 billing:unseen"}, summary(r.search("")))
	})
}

func TestFlowPageCountsOnlyWhatTheHandlerWasGiven(t *testing.T) {
	t.Parallel()
	r := billingRig(t, busyFor(time.Hour), order{ID: "93"})
	attempted := func(n int) {
		require.Eventually(t, func() bool { return len(r.attemptsOfLatest()) == n }, time.Minute, time.Millisecond)
	}
	attempted(1)
	r.post("retry", allOfBilling)
	attempted(2)
	r.post("give-up", allOfBilling)

	page := r.open("flow?id=" + r.search("")[0].Flow)
	page.WaitForText(".flow .error", "given up by an operator: rate limited")
	page.WaitForText(".flow", "2 attempts")
}

func TestFlowPageSaysWhenItHasLostCountOfRetryAfters(t *testing.T) {
	t.Parallel()
	r := billingRig(t, busyFor(0), order{ID: "93"})
	page := r.open("flow?id=" + r.search("")[0].Flow)
	page.WaitForText(".flow", "at least 50 attempts")
}
