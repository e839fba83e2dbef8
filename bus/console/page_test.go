package console_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/testenv/browsertest"
)

func (r *rig) open(view string) *browsertest.Page {
	mux := http.NewServeMux()
	mux.Handle("/admin/bus/", r.console)
	server := httptest.NewServer(mux)
	r.Cleanup(server.Close)
	return browsertest.Open(r, server.URL+"/admin/bus#/"+view)
}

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
	page.Type("shipped 93")
	page.Wait(`document.querySelectorAll("#events tbody tr").length === 1`)
	page.WaitForText("#events code", markup)
	page.Type("\t\r")
	page.WaitForText(".flow .error", "smtp is down: mugshop/93 "+markup)
	page.WaitForText(".payload", `"note": "`+markup)
	page.WaitForText(".payload", "9007199254740993")
	assert.Zero(t, page.Count("main img"))

	page.Type("\t\t\t")
	page.Wait(`document.activeElement.matches(".redrive")`)
	require.NoError(t, r.placed.Publish(t.Context(), order{ID: "8"}))
	page.WaitForText("header .badge", "3") // a refresh, which must leave the focus alone
	r.broken.Store(false)
	page.Type("\r")
	page.WaitForText("[role=status]", "Redrove 1 dead letter of mail")
	page.Wait(`document.querySelectorAll(".flow .badge.good").length === 2`)
	assert.EqualValues(t, 1, r.mailed.Load())
}

func TestPagePausesAndAsksBeforeItDiscards(t *testing.T) {
	t.Parallel()
	r := newRig(t, console.Options{AllowChanges: true})
	page := r.open("dead")
	page.WaitForText(".empty", "No dead letters")
	r.place(order{ID: "1", Note: "panic"}, order{ID: "2", Note: "panic"}, order{ID: "3", Note: "panic"})
	page.WaitForText(".chips", "mail 3")
	page.WaitForText(".letter .stack", "rig_test.go")

	page.Click("#discard-all")
	page.WaitForText("dialog[open]", "all dead letters of mail")
	page.Type(kb.Escape)
	page.Click(".letter .discard")
	page.Click("#confirm")
	page.WaitForText(".chips", "mail 2")
	assert.Equal(t, "mugshop/2", r.letters()[0].Key)
	page.Click("#discard-all")
	page.Click("#confirm")
	page.WaitForText(".empty", "No dead letters")

	page.Click("header nav a")
	page.Click("[data-client=shipping] .pause")
	page.WaitForText(".module.warn", "paused")
	page.Type("\r")
	page.WaitForText("[role=status]", "Resumed shipping")
	assert.Empty(t, r.status("shipping").Problems)
}

// addModules makes an app in which each module hears from one or two earlier ones.
func addModules(r *rig, names []string) (first *bus.Publisher[int]) {
	topic := func(i int) bus.Topic[int] { return bus.NewTopic[int](names[i] + "-changed") }
	for i, name := range names {
		client := r.client(name, bus.ClientOptions{})
		p, err := bus.NewPublisher(client, topic(i))
		require.NoError(r, err)
		if i == 0 {
			first = p
			continue
		}
		subscribe(r, client, topic((i-1)/3), func(ctx context.Context, e bus.Event[int]) error { return p.Publish(ctx, e.Payload) })
		if other := i * 7 % 13; i%2 == 0 && other < i && other != (i-1)/3 {
			subscribe(r, client, topic(other), func(context.Context, bus.Event[int]) error { return nil })
		}
	}
	return first
}

func TestReadOnlyPageDrawsThirtyModulesLegibly(t *testing.T) {
	t.Parallel()
	r := rigWithALetter(t, console.Options{})
	var names []string
	for i := range 27 {
		names = append(names, fmt.Sprint("department-", i))
	}
	addModules(r, names)
	page := r.open("")
	page.WaitForText(".module.bad", "mail")

	type box struct{ Left, Right, Top, Bottom, Height float64 }
	boxes := browsertest.Eval[[]box](page, `[...document.querySelectorAll(".module rect")].map(e => e.getBoundingClientRect().toJSON())`)
	require.Len(t, boxes, 30)
	for i, a := range boxes {
		assert.Greater(t, a.Height, 38.0, "its text is too small")
		assert.True(t, a.Left > 0 && a.Right < 1280, "it is out of sight: %v", a)
		for _, b := range boxes[:i] {
			assert.True(t, a.Right < b.Left || b.Right < a.Left || a.Bottom < b.Top || b.Bottom < a.Top, "%v overlaps %v", a, b)
		}
	}
	page.Click(".module.bad")
	page.WaitForText(".caption", "mail subscribes to order-shipped")
	assert.Equal(t, 28, page.Count(".module.faded"))

	assert.Zero(t, page.Count("main button"))
	page.Click(".attention a")
	page.WaitForText(".letter", "smtp is down")
	assert.Zero(t, page.Count("main button"))
}
