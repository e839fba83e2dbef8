package console_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/testenv/browsertest"
)

func TestPageKeepsControlsUnderThePointer(t *testing.T) {
	t.Parallel()
	r := newRig(t, console.Options{AllowChanges: true})
	require.NoError(t, r.bus.Pause(t.Context(), "shipping"))
	page, gateway := r.openThroughGateway("")
	staysPut := func(selector string, during func()) {
		t.Helper()
		page.Point(selector)
		before := page.Box(selector)
		during()
		page.Wait(`!document.querySelector("button[aria-busy=true]")`)
		after := page.Box(selector)
		assert.InDelta(t, before.Top, after.Top, 1, selector)
		assert.InDelta(t, before.Left, after.Left, 1, selector)
	}

	// The list of problems is above the table. It shrinks while the page cannot scroll up, and then grows.
	staysPut("[data-client=shipping] button", func() {
		page.Click("[data-client=shipping] .resume")
		page.WaitForText("h2", "Nothing needs attention")
	})
	staysPut("[data-client=mail] button", func() {
		clicked := time.Now()
		page.Click("[data-client=mail] .pause")
		page.WaitForText(".attention", "paused")
		page.Wait(`!document.querySelector("button[aria-busy=true]")`)
		assert.Greater(t, time.Since(clicked), 900*time.Millisecond, "a slow double click must not reach Resume")
		page.ClickAgain()
	})
	assert.Equal(t, 1, gateway.count("pause"))
	assert.Equal(t, 1, gateway.count("resume"))
	staysPut("[data-client=mail] button", func() {
		require.NoError(t, r.bus.Resume(t.Context(), "mail"))
		r.broken.Store(true)
		r.place(numbered(1, 3)...)
		page.WaitForText(".attention .error", "smtp is down")
	})

	r.broken.Store(false)
	page.Go("#/dead")
	staysPut(".selectable "+nth(".item", 2)+" .redrive", func() {
		page.Click(".selectable .item .redrive")
		page.WaitForText(".item.gone", "mugshop/1")
		page.ClickAgain()
	})
	assert.Equal(t, 1, gateway.count("redrive"))
	page.Point("header")
	waitForCount(page, ".selectable .item", 2)
}

func TestPageMarksFiguresStaleOnlyIfTheStatusHangs(t *testing.T) {
	t.Parallel()
	r := largeApp(t, console.Options{})
	page, gateway := r.openThroughGateway("events")
	page.WaitForText("#events", "checkout-created")

	release := gateway.hang(t, "events")
	page.Go("#/events?q=audit")
	page.WaitForText("#matches", "audit-changed")
	searches := gateway.count("events")
	gateway.awaitRefreshes(t, 3)
	assert.Zero(t, page.Count("#stale"), "a slow search is no hang")
	assert.LessOrEqual(t, gateway.count("events"), searches+1)
	release()

	page.Go("#/")
	page.Point(".frame")
	release = gateway.hang(t, "status")
	hung := time.Now()
	page.WaitForText("#stale", "These figures are stale")
	assert.Less(t, time.Since(hung), 8*time.Second, "5 s, and some slack for a busy machine")
	assert.Positive(t, browsertest.Eval[float64](page, "scrollY"))
	assert.True(t, page.Window().Holds(page.Box("#stale")))
	release()
	waitForCount(page, "#stale", 0)
}

func TestPageDoesNotRepeatARefusedRequest(t *testing.T) {
	t.Parallel()
	page, gateway := newRig(t, console.Options{}).openThroughGateway("flow?id=nonsense")
	page.WaitForText("#stale", "This cannot be shown")
	assert.NotContains(t, page.Text("#stale"), "keeps trying")
	gateway.awaitRefreshes(t, 2)
	assert.Equal(t, 1, gateway.count("flow"))
	page.Click("#stale button")
	require.Eventually(t, func() bool { return gateway.count("flow") == 2 }, time.Minute, 10*time.Millisecond)
}
