package console_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/testenv/browsertest"
)

const (
	graphScale = `new DOMMatrix(getComputedStyle(document.querySelector(".canvas")).transform).a`
	graphLeft  = `document.querySelector(".canvas").getBoundingClientRect().left`
)

func TestReadOnlyPageLeadsThroughALargeApp(t *testing.T) {
	t.Parallel()
	page := largeApp(t, console.Options{}).open("")
	page.WaitForText("h2", "13 problems")
	page.WaitForText(".attention li:first-child .error", mailboxError)
	assert.True(t, page.Window().Holds(page.Box("#clients tbody tr")), "the table begins on the first screen")
	assert.Equal(t, "Show 7 more problems", page.Text(".fold"))
	page.Click(".fold")
	page.Wait(`[...document.querySelectorAll(".attention li")].filter(e => e.checkVisibility()).length === 13`)
	assert.Regexp(t, `^3 [\d.]+/s$`, page.Text("[data-client=checkout] [data-label=Published]"))
	assert.Equal(t, "0 0/s", page.Text("[data-client=email] [data-label=Published]"))
	assert.Zero(t, page.Count("#clients button"))

	const link = "[data-client=ledger] a"
	page.Point(link)
	before := page.Box(link)
	page.Click(link)
	page.WaitForText("#module h2", "ledger")
	assert.Zero(t, browsertest.Eval[float64](page, "scrollY"))
	page.Back()
	page.Wait(`document.activeElement.matches("` + link + `")`)
	assert.Equal(t, before, page.Box(link))

	page.Click("#search")
	page.Type("warehouse arch")
	page.WaitForText(".empty", "No event matches")
	page.Click("#matches a")
	page.WaitForText("#topic h2", "warehouse-archived")
	assert.Equal(t, []string{"id", "note", "cents"}, page.Texts("#fields li > :first-child"))
	page.Click(".canvas .module")
	page.WaitForText("#module h2", "warehouse")

	page.Go("#/?client=email")
	page.WaitForText("#module h2", "email")
	page.WaitForText("#subscribes li", "fraud-createdfrom fraud")
	assert.Subset(t, page.Texts(".canvas .name"), []string{"fraud", "fraud-created", "email", "email-changed"})
	page.Click(".attention .why a")
	page.Click(".cause summary")
	page.WaitForText(".cause [open]", "550")
	browsertest.Eval[bool](page, `(e => { // what a drag across the text does, which page.Drag does not select
		getSelection().selectAllChildren(e);
		return e.dispatchEvent(new MouseEvent("click", {detail: 1, bubbles: true, cancelable: true}));
	})(document.querySelector(".cause code"))`)
	assert.Equal(t, 1, page.Count(".cause [open]"), "selecting an error leaves it open")
	assert.Zero(t, page.Count("main :is(button, [type=checkbox])"))
}

func TestPageFitsPansAndZoomsTheWholeGraph(t *testing.T) {
	t.Parallel()
	page := largeApp(t, console.Options{}).open("")
	page.Point(".frame")
	frame, boxes := page.Box(".frame"), page.Boxes(".canvas rect")
	require.Len(t, boxes, 25+60)
	assert.True(t, page.Window().Holds(frame))
	for i, box := range boxes {
		assert.True(t, frame.Holds(box), "%v is outside the frame", box)
		assert.Greater(t, box.Bottom-box.Top, 16.0, "its text is too small")
		for _, other := range boxes[:i] {
			assert.False(t, box.Overlaps(other), "%v overlaps %v", box, other)
		}
	}

	page.Wheel(-40, false)
	page.Wait(fmt.Sprintf(`document.querySelector(".frame").getBoundingClientRect().top >= %f`, frame.Top+39))
	assert.InDelta(t, 1, browsertest.Eval[float64](page, graphScale), 0.01, "the wheel alone scrolls the page")
	page.Wheel(-40, true)
	page.Wait(graphScale + " > 1.1")
	page.Click(".zoom-in")
	page.Wait(graphScale + " > 1.6")

	left := browsertest.Eval[float64](page, graphLeft)
	page.Drag(".frame", -100, 0)
	page.Wait(fmt.Sprintf("%s < %f", graphLeft, left-90))
	page.Type(kb.ArrowLeft)
	page.Wait(fmt.Sprintf("%s > %f", graphLeft, left-30))
	left = browsertest.Eval[float64](page, graphLeft)
	page.Go("#/timers")
	page.WaitForText(".empty", "No pending timers")
	page.Back()
	page.WaitForText(".frame.zoomed", "")
	page.Wait(fmt.Sprintf("Math.abs(%s - %f) < 1", graphLeft, left))
	page.Drag(".frame", 10, 0)
	page.Type("0")
	page.Wait(graphScale + " < 1.01")

	page.Drag(".canvas .module", 8, 0)
	page.Point(".canvas .module.bad")
	waitForCount(page, ".canvas .topic:not(.faded)", 5)
	assert.Equal(t, "#/", browsertest.Eval[string](page, "location.hash"), "a drag is no click")
}

func TestPageFitsAPhone(t *testing.T) {
	t.Parallel()
	page := largeApp(t, console.Options{AllowChanges: true}).open("timers")
	page.BecomePhone()
	visit := func(view, selector string) {
		t.Helper()
		page.Go("#/" + view)
		page.WaitForText(selector, "")
		assert.LessOrEqual(t, browsertest.Eval[int](page, "document.documentElement.scrollWidth"), 390, "%s scrolls sideways", view)
	}

	visit("", "#clients")
	name, pause := page.Box("[data-client=pricing] a"), page.Box("[data-client=pricing] .pause")
	assert.True(t, pause.Top < name.Bottom && name.Top < pause.Bottom && pause.Right < 390, "%v is not beside %v", pause, name)
	page.Click(".attention summary")
	page.Wait(`(e => e.closest("[open]") && e.scrollHeight <= e.clientHeight)(document.querySelector(".attention .error code"))`)

	page.Point(".frame")
	scrolled := browsertest.Eval[float64](page, "scrollY")
	page.Swipe(".frame", browsertest.Finger{Down: 60})
	page.Wait(fmt.Sprintf("scrollY < %f", scrolled-20))
	page.Swipe(".frame", browsertest.Finger{Right: -80}, browsertest.Finger{Right: 80})
	page.Wait(graphScale + " > 1.5")
	left := browsertest.Eval[float64](page, graphLeft)
	page.Swipe(".frame", browsertest.Finger{Right: -50})
	page.Wait(fmt.Sprintf("%s < %f", graphLeft, left-20))

	visit("module?name=email", "#module")
	visit("topic?name=fraud-created", "#topic")
	visit("dead", ".selectable .item")
	assert.Greater(t, browsertest.Eval[int](page, `document.querySelector(".cause code").clientHeight`), 100, "a cause shows enough of its error to tell it from others")
	visit("events?q=fraud-created", "#events")
	key, text := page.Box("#events .key"), page.Box("#events .key bdi")
	assert.Greater(t, key.Right-key.Left, 300.0)
	assert.Less(t, text.Left, key.Left, "a long key loses its start")
	assert.InDelta(t, key.Right, text.Right, 1, "a long key keeps its end")
	page.Click("#events a")
	page.WaitForText(".flow .error", mailboxError)
	assert.LessOrEqual(t, browsertest.Eval[int](page, "document.documentElement.scrollWidth"), 390, "the flow scrolls sideways")
}
