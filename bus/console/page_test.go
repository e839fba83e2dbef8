package console_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestPageFindsAndMendsAnOrderByKeyboard(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror=alert(1)>`
	r := newRig(t, console.Options{AllowChanges: true, Token: "sésame"})
	r.broken.Store(true)
	r.place(order{ID: "93 " + markup, Note: markup, Cents: 9007199254740993}, order{ID: "7"})

	page := r.open("")
	page.Wait(`document.activeElement.id === "token"`)
	page.Type("open\r")
	page.WaitForText(".alert", "That token is wrong")
	page.Type("\b\b\b\b", " sésame\r")
	page.WaitForText(".module.bad", "2 dead")

	page.Type("/\b") // unlike a keyboard, chromedp types even a key whose default was prevented
	page.Type("shipped #93")
	waitForCount(page, "main[aria-busy=false] #events tbody tr", 1) // the answer to the whole search, not to a part
	page.WaitForText("#events code", markup)
	page.Type("\t\r")
	page.WaitForText(".flow .error", "smtp is down: mugshop/93 "+markup)
	page.WaitForText(".payload", `"note": "`+markup)
	page.WaitForText(".payload", "9007199254740993")
	assert.Zero(t, page.Count("main img"))

	page.Type("\t\t\t\t\t")
	page.Wait(`document.activeElement.matches(".redrive")`)
	require.NoError(t, r.placed.Publish(t.Context(), order{ID: "8"}))
	page.WaitForText("header .badge", "3") // a refresh, which must leave the focus alone
	r.broken.Store(false)
	page.Type("\r")
	page.WaitForText("[role=status]", "Redrove 1 dead letter of mail")
	page.Wait(`document.querySelectorAll(".flow .badge.good").length === 2`)
	assert.EqualValues(t, 1, r.mailed.Load())
	assert.Contains(t, page.Text(".tree > :focus-within"), "mail", "the focus stays on the row whose button has gone")
	assert.Zero(t, page.Count(".flow .error"), "an earlier attempt's error is not the present one")
}

func TestPageTellsWhatHappenedInAnotherProcess(t *testing.T) {
	t.Parallel()
	db := testenv.SQLite(t)
	worker := newRigOn(t, openStore(t, db), console.Options{AllowChanges: true})
	worker.broken.Store(true)
	worker.place(order{ID: "93"}, order{ID: "94"})
	worker.post("discard", `{"client":"mail","ids":["`+worker.letters()[0].ID+`"]}`)

	web := emptyRig(t, openStore(t, db), console.Options{AllowChanges: true})
	require.NoError(t, web.bus.RegisterElsewhere(bus.NewManifest("commerce", bus.Publishes(placedTopic))))
	require.NoError(t, web.bus.RegisterElsewhere(bus.NewManifest("shipping", bus.Subscribes(placedTopic, absent.handle), bus.Publishes(shippedTopic))))
	require.NoError(t, web.bus.RegisterElsewhere(bus.NewManifest("mail", bus.Subscribes(shippedTopic, absent.handle))))
	require.NoError(t, web.bus.Start(t.Context()))

	page := web.open("")
	page.WaitForText(".attention .error", "smtp is down: mugshop/94")
	assert.Contains(t, page.Text("[data-client=shipping]"), "runs elsewhere")
	assert.NotRegexp(t, "ok|/s", page.Text("[data-client=shipping]"))

	page.Go("#/events?q=93")
	page.WaitForText("#events .badge", "mail: discarded")
	page.WaitForText("#events .badge", "shipping ✓")
	page.Click("#events a")
	page.WaitForText(".flow .error", "smtp is down: mugshop/93")
	assert.Regexp(t, `discarded2 attempts, at \d\d:`, page.Text(".tree > :last-child .label"))
	assert.Zero(t, page.Count(".flow button"))

	worker.broken.Store(false)
	page.Go("#/events?q=94")
	page.WaitForText("#events .badge", "mail: dead letter")
	page.Click("#events a")
	page.Click(".flow .redrive")
	waitForCount(page, ".flow .badge.good", 2)
	assert.Contains(t, page.Text(".tree > :last-child .label"), "redriven at")
	assert.Zero(t, page.Count(".flow .error"))
}

// absent is the service of a module that runs elsewhere.
type absent struct{}

func (absent) handle(context.Context, bus.Event[order]) error { return nil }

func TestPageShowsEachOutcomeAndWhatWasCovered(t *testing.T) {
	t.Parallel()
	page, gateway := newRig(t, console.Options{}).openThroughGateway("")
	answer := func(route string, body any) {
		gateway.intercept(route, func(w http.ResponseWriter, _ *http.Request) { assert.NoError(t, json.NewEncoder(w).Encode(body)) })
	}
	now := time.Now()
	answer("events", consoleapi.Traces{Events: []consoleapi.Trace{}, Covered: "Only the latest 5,000 events were searched."})
	answer("flow", consoleapi.Traces{Covered: "The store could not search all.", Events: []consoleapi.Trace{{
		Event: consoleapi.Event{ID: "1", Topic: "order-placed", PublishedAt: now},
		Deliveries: []consoleapi.Delivery{
			{Client: "a", State: consoleapi.Dead, Error: "552 now", At: now, Attempts: []consoleapi.Attempt{{Number: 1, End: now, Outcome: "dead", Error: "550 then"}}},
			{Client: "b", State: consoleapi.Dropped, Error: "the queue was full", At: now},
			{Client: "c", State: consoleapi.Handled, Error: "550 then", RedrivenAt: now},
			{Client: "d", State: consoleapi.NotSubscribed},
			{Client: "e", State: consoleapi.Cancelled},
			{Client: "f", State: consoleapi.Unknown},
			{Client: "g", State: consoleapi.Unseen},
			{Client: "h", State: "archived"},
		},
	}}})

	page.Go("#/events?q=nothing")
	page.WaitForText(".empty", "No event matches")
	assert.Equal(t, "Only the latest 5,000 events were searched.", page.Text(".covered"))

	page.Go("#/flow?id=1&event=1")
	page.WaitForText(".covered", "The store could not search all.")
	assert.Equal(t, []string{"dead letter", "dropped", "handled", "not subscribed", "cancelled", "unknown", "unknown", "archived"}, page.Texts(".flow .badge"))
	assert.Equal(t, []string{"552 now", "the queue was full"}, page.Texts(".flow .error"))

	answer("status", consoleapi.Status{Publications: []consoleapi.Publication{}, Clients: []consoleapi.Client{
		{Name: "mail", Publishes: []string{}, Subscribes: []string{}, Problems: []consoleapi.Problem{"haunted"}},
	}})
	page.Go("#/")
	page.WaitForText(".attention", "haunted")
}

func TestPageRetriesAndGivesUpWaitingEventsAndListsTimers(t *testing.T) {
	t.Parallel()
	r := billingRigOn(t, openStore(t, testenv.SQLite(t)), errors.New("the card reader is offline"), numbered(1, 4)...)
	require.NoError(t, r.placed.Publish(t.Context(), order{ID: "5"}, bus.After(48*time.Hour), bus.Timer("reminder/5")))

	page := r.open("waiting")
	waitForCount(page, ".item", 4)
	assert.Regexp(t, `1 attempt, next at .*\(in .*the card reader is offline`, page.Text(".item"))
	page.Click(".retry-all")
	page.WaitForText("[role=status]", "Retried 4 waiting events of billing")
	page.Wait(`[...document.querySelectorAll(".item")].filter(e => e.textContent.includes("2 attempts")).length === 4`)

	page.Click(nth(".item", 1) + " input")
	page.Click(nth(".item", 3) + " input")
	page.Click("#selection .give-up")
	page.WaitForText("dialog[open]", "Give up 2 waiting events of billing?")
	page.Click("#confirm")
	page.WaitForText("[role=status]", "Gave up 2 waiting events of billing")
	left := r.waiting()
	require.Len(t, left, 2)

	page.Go("#/events?q=" + left[0].ID)
	page.WaitForText("#events .outcomes", "billing: retrying2 attempts, next at")
	page.Click("#events a")
	page.Click(".flow .retry")
	page.WaitForText(".flow .label", "3 attempts, next at")
	page.Click(".flow .give-up")
	page.WaitForText("dialog[open]", "Give up 1 waiting event of billing?")
	page.Click("#confirm")
	page.WaitForText(".flow .error", "given up by an operator: the card reader is offline")

	page.Click(`header a[href="#/timers"]`)
	page.WaitForText("#timers li", "reminder/5")
	page.WaitForText("#timers li", "(in 2 d)")
}
