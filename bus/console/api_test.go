package console_test

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

func numbered(from, n int) (orders []order) {
	for i := range n {
		orders = append(orders, order{ID: strconv.Itoa(from + i)})
	}
	return orders
}

func TestSearchFindsByKeyTopicAndID(t *testing.T) {
	r := rigWithALetter(t, console.Options{})
	r.place(numbered(1, 40)...)
	both := []string{"order-shipped mugshop/93 mail:dead", "order-placed mugshop/93 shipping:handled"}
	for _, query := range []string{"93", "+MugShop/93+", "order+93"} {
		assert.ElementsMatch(t, both, summary(r.search(query)), query)
	}
	id := r.letters()[0].ID
	for _, query := range []string{"shipped+93", strings.ToUpper(id), id[24:]} {
		assert.Equal(t, both[:1], summary(r.search(query)), query)
	}
	assert.Empty(t, r.search("teapot"))
}

func TestWholeWordOutranksManyNewerPartialMatches(t *testing.T) {
	r := newRig(t, console.Options{})
	r.place(order{ID: "93"})
	r.place(numbered(93000, 300)...)

	found := get[consoleapi.Traces](r, "events?q=93")
	require.Len(t, found.Events, 100)
	assert.True(t, found.More)
	assert.ElementsMatch(t, []string{"order-shipped mugshop/93 mail:handled", "order-placed mugshop/93 shipping:handled"}, summary(found.Events[:2]))
	assert.Equal(t, "order-shipped mugshop/93299 mail:handled", summary(r.search(""))[0])
}

func TestFlowTellsOfCauseAndEachAttemptThroughARedrive(t *testing.T) {
	r := rigWithALetter(t, console.Options{AllowChanges: true})
	r.place(order{ID: "94"})
	letter := r.letters()[0]

	r.broken.Store(false)
	assert.Equal(t, 1, r.post("redrive", `{"client":"mail","ids":["`+letter.ID+`"]}`))
	r.flush()

	flow := r.flowOf(letter.Event)
	require.Equal(t, []string{"order-shipped mugshop/93 mail:handled", "order-placed mugshop/93 shipping:handled"}, summary(flow))
	assert.Equal(t, flow[1].ID, flow[0].Cause)
	assert.JSONEq(t, `{"id":"93","note":""}`, flow[0].Payload)
	var attempts []string
	for _, a := range flow[0].Deliveries[0].Attempts {
		attempts = append(attempts, strconv.Itoa(a.Number)+" "+a.Outcome+" "+a.Error)
	}
	assert.Equal(t, []string{"1 retried smtp is down: mugshop/93", "2 dead smtp is down: mugshop/93", "1 handled "}, attempts)
	assert.Len(t, r.letters(), 1)
}

func TestDiscardedEventNoLongerShowsAsDead(t *testing.T) {
	r := rigWithALetter(t, console.Options{AllowChanges: true})
	assert.Equal(t, 1, r.post("discard", discardAll))
	assert.Equal(t, []string{"order-shipped mugshop/93 mail:cleared"}, summary(r.search("shipped")))
	assert.EqualValues(t, 1, r.status("mail").Dropped)
}

func TestDeadLetterHasPayloadAsWrittenAndStack(t *testing.T) {
	r := newRig(t, console.Options{})
	r.place(order{ID: `<b>&\u003c`, Note: "panic"})
	letter := r.letters()[0]
	assert.Equal(t, `{"id":"<b>&\\u003c","note":"panic"}`, letter.Payload)
	assert.Equal(t, "panic: no ink", letter.Error)
	assert.Contains(t, letter.Stack, "rig_test.go")
}

func TestDeadLettersComeInPages(t *testing.T) {
	r := newRig(t, console.Options{})
	r.broken.Store(true)
	r.place(numbered(0, 200)...)

	first := get[consoleapi.Letters](r, "dead?client=mail")
	second := get[consoleapi.Letters](r, "dead?client=mail&after="+strconv.FormatInt(first.Next, 10))
	require.Len(t, first.Letters, 100)
	require.Len(t, second.Letters, 100)
	assert.Equal(t, "mugshop/100", second.Letters[0].Key)
	assert.Zero(t, second.Next)
	last := second.Letters[99]
	assert.Equal(t, []consoleapi.Letter{last}, get[consoleapi.Letters](r, "dead?client=mail&id="+last.ID).Letters)
}

func TestPausedClientsEventsWaitUntilItResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, console.Options{AllowChanges: true})
		r.post("pause", `{"client":"shipping"}`)
		require.NoError(t, r.placed.Publish(t.Context(), order{ID: "1"}))
		require.NoError(t, r.placed.Publish(t.Context(), order{ID: "2"}, bus.After(time.Hour)))
		time.Sleep(2 * time.Minute)

		assert.ElementsMatch(t, []string{"order-placed mugshop/1 shipping:waiting", "order-placed mugshop/2 shipping:delayed"}, summary(r.search("")))
		assert.Equal(t, []consoleapi.Problem{consoleapi.Paused, consoleapi.Behind}, r.status("shipping").Problems)

		r.post("resume", `{"client":"shipping"}`)
		time.Sleep(2 * time.Hour)
		assert.EqualValues(t, 2, r.mailed.Load())
		assert.Empty(t, r.status("shipping").Problems)
		assert.Equal(t, map[string]uint64{"order-placed": 2, "order-shipped": 2}, get[consoleapi.Status](r, "status").Published)
	})
}

func TestStuckFailingAndCrowdedClientsShowUntilTheyRecover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, console.Options{})
		mended := make(chan struct{})
		subscribe(r, r.client("stuck", bus.ClientOptions{MaxBacklog: 1}), placedTopic, func(context.Context, bus.Event[order]) error {
			<-mended
			return nil
		})
		subscribe(r, r.client("failing", bus.ClientOptions{Retry: bus.Retry{Attempts: bus.Forever}}), placedTopic, func(context.Context, bus.Event[order]) error {
			select {
			case <-mended:
				return nil
			default:
				return errors.New("disk is full")
			}
		})
		require.NoError(t, r.placed.Publish(t.Context(), order{ID: "1"}))
		time.Sleep(55 * time.Second)

		assert.Equal(t, []consoleapi.Problem{consoleapi.Stuck, consoleapi.Crowded}, r.status("stuck").Problems)
		assert.Equal(t, []consoleapi.Problem{consoleapi.Failing}, r.status("failing").Problems)
		assert.Equal(t, "disk is full", r.status("failing").Error)
		assert.Equal(t, []string{"order-placed mugshop/1 failing:retrying shipping:handled stuck:waiting"}, summary(r.search("placed")))

		close(mended)
		r.flush()
		assert.Empty(t, r.status("stuck").Problems)
		assert.Empty(t, r.status("failing").Problems)
	})
}

func TestAClientIsFailingUntilEachOfItsEventsRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, console.Options{})
		var mended atomic.Bool
		options := bus.ClientOptions{Workers: 2, Retry: bus.Retry{Attempts: bus.Forever}}
		subscribe(r, r.client("c", options), placedTopic, func(_ context.Context, e bus.Event[order]) error {
			if e.Attempt == 1 || e.Payload.ID == "poison" && !mended.Load() {
				return errors.New(e.Payload.ID)
			}
			return nil
		})
		require.NoError(t, r.placed.Publish(t.Context(), order{ID: "poison"}))
		time.Sleep(20 * time.Second)
		require.NoError(t, r.placed.Publish(t.Context(), order{ID: "flaky"}))
		time.Sleep(200 * time.Millisecond)
		assert.EqualValues(t, 1, r.status("c").Handled)
		assert.Equal(t, "poison", r.status("c").Error)

		mended.Store(true)
		r.flush()
		assert.Empty(t, r.status("c").Problems)
	})
}

func TestTailGivesEachEntryOnceAndInOrder(t *testing.T) {
	r := emptyRig(t, bus.Store{}, console.Options{})
	r.placed = publisher(r, placedTopic)
	r.place(numbered(0, 30)...)
	tail := get[consoleapi.Tail](r, "tail")
	require.Len(t, tail.Entries, 20)
	assert.Equal(t, "mugshop/10", tail.Entries[0].Key)
	assert.Len(t, get[consoleapi.Tail](r, "tail?q=mugshop/7").Entries, 1)

	orders := numbered(30, 2500)
	r.place(orders...)
	var seen []order
	for len(tail.Entries) > 0 {
		tail = get[consoleapi.Tail](r, "tail?after="+tail.Next)
		assert.Zero(t, tail.Missed)
		for _, e := range tail.Entries {
			seen = append(seen, order{ID: strings.TrimPrefix(e.Key, "mugshop/")})
		}
	}
	assert.Equal(t, orders, seen)

	restarted := newRig(t, console.Options{})
	restarted.place(numbered(0, 700)...)
	assert.Equal(t, "mugshop/0", get[consoleapi.Tail](restarted, "tail?after="+tail.Next).Entries[0].Key)
}

func FuzzQueriesAreAnsweredOrRefused(f *testing.F) {
	for _, seed := range []string{"", "93", "\xff/", "ff-1", "0-18446744073709551615", "-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r := rigWithALetter(t, console.Options{})
		for _, route := range []string{"events?q=", "tail?after=", "flow?id=", "dead?client=mail&after="} {
			assert.Contains(t, []int{http.StatusOK, http.StatusBadRequest}, r.request(http.MethodGet, "/api/"+route+url.QueryEscape(text), "").Code)
		}
	})
}
