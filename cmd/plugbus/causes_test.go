package main

import (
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

// mockConsole sends what answer returns. If that is nothing, it answers as a console that lacks the route.
func mockConsole(t *testing.T, answer func(route string) (body string)) *mailApp {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(consoleapi.Header, "1")
		body := answer(path.Base(r.URL.Path))
		if body == "" {
			w.WriteHeader(http.StatusNotFound)
			body = `{"error":"the API has no route; try api/status"}`
		}
		fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	return &mailApp{t: t, address: server.URL}
}

func TestOneCommandActsOnAGroupOfDeadLetters(t *testing.T) {
	a := startMailApp(t, console.Options{AllowChanges: true})
	assert.Equal(t, "No dead letters.\n", a.expect(0, "dead", "causes"))
	for i := range 150 {
		a.enqueue("to a"+strconv.Itoa(i)+"@example.com now", "parcel "+strconv.Itoa(i))
	}
	a.publish("to b@example.com now")
	assert.Regexp(t, `^MODULE +CAUSE .*\nmail +\w{12} +151 +order .* cannot send to … now\nmail +\w{12} +150 .* cannot send parcel …\n$`, a.expect(0, "dead", "causes"))
	assert.Contains(t, a.expect(exitAttention, "status"), "mail has dead letters, such as: cannot send to b@example.com now\n")

	var parcels consoleapi.Cause
	require.NoError(t, json.Unmarshal([]byte(a.expect(0, "dead", "causes", "mail", "--match", "PARCEL", "--json")), &parcels))
	assert.Equal(t, 150, strings.Count(a.expect(0, "dead", "list", "--cause", parcels.ID, "--json"), "\n"))
	assert.Equal(t, "No dead letters match.\n", a.expect(0, "dead", "list", "mail", "--cause", parcels.ID, "--match", "example"))

	a.mended.Store(true)
	assert.Equal(t, "Redrove 150 of the dead letters of mail.\n", a.expect(0, "dead", "redrive", "mail", "--cause", parcels.ID))
	assert.Regexp(t, `(?s)Redrove 0 .*no dead letter that matches`, a.expect(exitNotFound, "dead", "redrive", "mail", "--cause", parcels.ID))
	assert.JSONEq(t, `{"count":1}`, a.expect(0, "dead", "discard", "mail", "--all", "--match", "send b@", "--json"))
	assert.Equal(t, "Discarded 150 of the dead letters of mail.\n", a.expect(0, "dead", "discard", "mail", "--all"))
	assert.Equal(t, "Discarded 0 of the dead letters of mail.\nIt has no dead letters.\n", a.expect(0, "dead", "discard", "mail", "--all"))
}

func TestAMistakenFilterTakesNothing(t *testing.T) {
	a := startMailApp(t, console.Options{AllowChanges: true})
	id := a.publish("93")[0]
	assert.Contains(t, a.expect(exitUsage, "dead", "discard", "mail", "--all", "--cause", ""), "is empty")
	assert.Contains(t, a.expect(exitUsage, "dead", "discard", "mail", "--all", "--match", " "), "is empty")
	assert.Contains(t, a.expect(exitUsage, "dead", "discard", "mail", "--cause", "550"), "not the ID of a cause")
	assert.Contains(t, a.expect(exitUsage, "dead", "discard", "mail", id, "--match", "93"), "say which")
	assert.Contains(t, a.expect(exitNotFound, "dead", "discard", "Mail", "--match", "93"), `did you mean "mail"`)
	assert.Contains(t, a.expect(0, "dead", "list"), id)
}

func TestAChangeThatFailsMidwaySaysWhatItHadDone(t *testing.T) {
	a := startMailApp(t, console.Options{AllowChanges: true})
	id := bus.WithID(bus.NewID())
	require.NoError(t, a.orders.Publish(t.Context(), "red mug", id))
	require.NoError(t, a.orders.Publish(t.Context(), "blue mug", id))
	a.publish("red cup")
	assert.ErrorContains(t, a.operate(t.Context(), io.Discard, "dead", "discard", "mail", "--match", "red"), "already acted on 1")

	a.down.Store(true)
	assert.Contains(t, a.expect(exitUnreachable, "dead", "discard", "mail", "--all"), "may have made some or all of the change")
}

func TestAnOlderConsoleGetsNoRequestThatItWouldMisread(t *testing.T) {
	a := mockConsole(t, func(route string) string {
		assert.Contains(t, []string{"causes", "timers"}, route)
		return ""
	})
	for _, typed := range []string{
		"dead causes", "timers", "dead list --match x", "dead list mail --cause 0123456789ab", "dead redrive mail --match x", "dead discard mail --all --match x",
	} {
		err := a.operate(t.Context(), io.Discard, strings.Fields(typed)...)
		require.ErrorContains(t, err, "is older than this command", typed)
		assert.NotErrorAs(t, err, &exitError{}, typed)
	}
}

func TestCausesWaitsForTheConsoleToReadAndSaysWhatItLeftOut(t *testing.T) {
	answers := make(chan string, 2)
	answers <- `{"causes":[{"count":1}],"reading":true}`
	answers <- `{"causes":[{"count":2,"error":"no \u001b[2Jink"}],"covered":"Only the \u001b largest."}`
	a := mockConsole(t, func(string) string { return <-answers })
	assert.Regexp(t, `\n +2 .* no \\x1b\[2Jink\nOnly the \\x1b largest.\n$`, a.expect(0, "dead", "causes"))
}

func TestTimersAreListedAndCounted(t *testing.T) {
	a := startMailApp(t, console.Options{})
	assert.Equal(t, "No pending timers.\n", a.expect(0, "timers"))
	const name = "remind\x1b[2J"
	require.NoError(t, a.orders.Publish(t.Context(), strings.Repeat("long/", 20)+"93", bus.Timer(name), bus.After(time.Hour)))

	var timer consoleapi.Timer
	require.NoError(t, json.Unmarshal([]byte(a.expect(0, "timers", "--json")), &timer))
	assert.Regexp(t, `NAME\nmail +`+localTime(timer.Due)+` +order +long/\S*…\S*/93 +remind\\x1b\[2J\n$`, a.expect(0, "timers", "mail"))
	assert.Regexp(t, `TIMERS\nmail .* 1\n`, a.expect(0, "status"))
	assert.Contains(t, a.expect(exitNotFound, "timers", "Mail"), `did you mean "mail"`)
	require.NoError(t, a.orders.Cancel(t.Context(), name))
}

func TestStatusGivesNoFiguresThatOnlyAnotherProcessKnows(t *testing.T) {
	a := mockConsole(t, func(string) string {
		return `{"clients":[{"name":"mail","elsewhere":true,"waiting":0,"timers":2},{"name":"ads","elsewhere":true,"off":true}],"publications":[]}`
	})
	assert.Regexp(t, `\nmail +elsewhere +0 +- +0 +- +- +0 +0 +2\nads +off `, a.expect(0, "status"))
}
