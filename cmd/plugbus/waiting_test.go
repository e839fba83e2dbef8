package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// startBusyMailApp has a subscriber that asks for an hour's wait until it is mended.
func startBusyMailApp(t *testing.T, options console.Options) *mailApp {
	return startSlowMailApp(t, options, func(err error) error { return bus.RetryAfter(time.Hour, err) })
}

// startSlowMailApp has a subscriber whose retries come after an hour.
func startSlowMailApp(t *testing.T, options console.Options, wrap func(error) error) *mailApp {
	a := startMailAppWith(t, options, bus.ClientOptions{Workers: 2, Retry: bus.Retry{Min: time.Hour, Max: time.Hour}}, wrap)
	t.Cleanup(func() { // or Stop would sit out the waits
		a.mended.Store(true)
		ctx := context.Background()
		a.await(func(s bus.Stats) bool {
			waiting, err := a.bus.WaitingEvents(ctx, "mail", bus.Page{})
			assert.NoError(t, err)
			for _, e := range waiting {
				_, err = a.bus.RetryNow(ctx, "mail", e.ID)
				assert.NoError(t, err)
			}
			return s.Backlog == 0
		})
	})
	return a
}

func (a *mailApp) await(condition func(bus.Stats) bool) {
	a.t.Helper()
	require.Eventually(a.t, func() bool {
		stats, err := a.bus.Stats(context.Background())
		return err == nil && condition(stats[0])
	}, 20*time.Second, time.Millisecond)
}

func (a *mailApp) publishWaiting(keys ...string) []string {
	ids := a.enqueue(keys...)
	a.await(func(s bus.Stats) bool { return s.Waiting == len(keys) })
	return ids
}

func TestWaitingListPagesThroughEveryEvent(t *testing.T) {
	a := startBusyMailApp(t, console.Options{})
	assert.Equal(t, "No waiting events.\n", a.expect(0, "waiting", "list"))
	assert.Empty(t, a.expect(0, "waiting", "list", "--json"))

	var keys, listed []string
	for i := range 250 {
		keys = append(keys, strconv.Itoa(i))
	}
	ids := a.publishWaiting(keys...)
	var last consoleapi.WaitingEvent
	for line := range strings.Lines(a.expect(0, "waiting", "list", "--json")) {
		require.NoError(t, json.Unmarshal([]byte(line), &last))
		listed = append(listed, last.ID)
	}
	assert.ElementsMatch(t, ids, listed)
	assert.WithinDuration(t, time.Now().Add(time.Hour), last.RetryAt, time.Minute)

	list := a.expect(0, "waiting", "list", "mail")
	assert.Equal(t, 251, strings.Count(list, "\n"))
	assert.Regexp(t, fmt.Sprintf(`\nmail +%s +order +%s +0 +%s +cannot send %[2]s\n`, last.ID, last.Key, localTime(last.RetryAt)), list)
	assert.Contains(t, a.expect(exitNotFound, "waiting", "list", "Mail"), `did you mean "mail"`)
}

func TestWaitingEventsAreRetriedAndGivenUp(t *testing.T) {
	a := startBusyMailApp(t, console.Options{AllowChanges: true})
	ids := a.publishWaiting("1", "2", "3", "4")
	assert.Regexp(t, `(?m)WAITING +TIMERS\nmail .* 4 +0$`, a.expect(exitAttention, "status"))
	assert.Contains(t, a.expect(exitUsage, "waiting", "give-up", "mail"), "which waiting events to give up")
	a.expect(exitUsage, "waiting", "retry", "mail", ids[0], "--all")

	a.mended.Store(true)
	assert.Equal(t, "Retrying 1 of the waiting events of mail.\n", a.expect(0, "waiting", "retry", "mail", ids[0], " "+strings.ToUpper(ids[0])+"\r"))
	a.await(func(s bus.Stats) bool { return s.Handled == 1 && s.Waiting == 3 })
	assert.Regexp(t, "(?s)Gave up 1 .*no waiting event for 1 of the 2 IDs; `plugbus waiting list`", a.expect(exitNotFound, "waiting", "give-up", "mail", ids[0], ids[1]))
	assert.Contains(t, a.expect(0, "dead", "show", "mail", ids[1]), "given up by an operator: cannot send 2")
	assert.JSONEq(t, `{"count":2}`, a.expect(0, "waiting", "retry", "mail", "--all", "--json"))
	a.await(func(s bus.Stats) bool { return s.Handled == 3 && s.Backlog == 0 })
}

func TestWaitingListSpellsOutControlCharacters(t *testing.T) {
	a := startBusyMailApp(t, console.Options{})
	a.publishWaiting("é\x1b[2J\r\n\t\u202e")
	assert.Equal(t, 2, strings.Count(a.expect(0, "waiting", "list"), `é\x1b[2J\r\n\t\u202e`), "in the key and in the error")
}

func TestStatusShowsAModuleThatIsProbing(t *testing.T) {
	a := startSlowMailApp(t, console.Options{}, func(err error) error { return err })
	for i := range 40 {
		a.enqueue(strconv.Itoa(i))
	}
	a.await(func(s bus.Stats) bool { return s.Probing })
	assert.Regexp(t, `(?m)^mail +probing,failing +40 `, a.expect(exitAttention, "status"))
}

func TestAnOlderConsoleIsNotTakenToHaveNoWaitingEvents(t *testing.T) {
	older := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Plugbus-Console", "1")
		if path.Base(r.URL.Path) == "status" {
			fmt.Fprint(w, `{"clients":[{"name":"mail","backlog":1}]}`)
			return
		}
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprint(w, `{"error":"the API has no route \"waiting\"; try api/status"}`)
	}))
	defer older.Close()
	a := &mailApp{t: t, address: older.URL}

	for _, typed := range []string{"waiting list", "waiting list mail", "waiting retry mail --all", "waiting give-up mail --all"} {
		err := a.operate(t.Context(), io.Discard, strings.Fields(typed)...)
		require.ErrorContains(t, err, "is older than this command", typed)
		assert.NotErrorAs(t, err, &exitError{}, "a script would take exit code 4 to mean that nothing waits")
	}
	assert.Regexp(t, `WAITING +TIMERS\nmail .* - +-\n`, a.expect(0, "status"))
}
