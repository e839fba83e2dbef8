package console_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
)

func TestPageActsOnACauseAFilterASelectionOrAll(t *testing.T) {
	t.Parallel()
	r := rigWithTwoCauses(t, 150)
	page := r.open("dead")
	page.WaitForText("#causes h2", "300 dead letters, 2 causes")
	assert.Equal(t, []string{"150", "150"}, page.Texts(".cause .count"))

	page.Click(nth(".cause", 2) + " .choose")
	page.WaitForText(".selectable .item:first-child", "mugshop/151")
	page.WaitForText(".selectable .stack", "rig_test.go")
	page.Click("#next")
	waitForCount(page, ".selectable .item", 50)
	page.Click("#selection input")
	page.Click(".selectable .item input")
	page.Click("#selection .discard")
	page.WaitForText("dialog[open]", "Discard 49 dead letters of mail?")
	page.Click("#confirm")
	page.WaitForText("#causes h2", "251 dead letters")

	r.broken.Store(false)
	page.Click(nth(".cause", 1) + " .redrive")
	page.WaitForText("[role=status]", "Redrove 150 dead letters of mail.")
	r.flush()
	assert.EqualValues(t, 150, r.mailed.Load())

	page.Go("#/dead?client=mail&after=1")
	page.WaitForText(".selectable h2", "Letters, oldest first")
	page.Click("#filter")
	page.Type("ink mugshop/16")
	page.WaitForText("#causes h2", "10 dead letters matching")
	page.Click("#causes .heading .discard")
	page.WaitForText("dialog[open]", "Discard 10 dead letters of mail?")
	page.Type(kb.Escape)
	page.Click("#causes .heading .discard")
	r.place(order{ID: "1600", Note: "panic"})
	page.WaitForText("#causes h2", "11 dead letters matching")
	page.Click("#confirm")
	page.WaitForText("[role=status]", "Discarded 10 dead letters of mail.")
	assert.Equal(t, 92, r.status("mail").Dead, "the letter that died during the question stays")
}

func TestPageKeepsAFilterThatHasNoAnswerAndActsOnlyOnceItHas(t *testing.T) {
	t.Parallel()
	page, gateway := rigWithTwoCauses(t, 3).openThroughGateway("dead")
	page.Click("#filter")
	gateway.intercept("causes", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "restarting", http.StatusBadGateway) })
	page.Type("i")
	page.WaitForText("#stale", "keeps trying")
	assert.Equal(t, 6, page.Count("#causes button[aria-disabled=true]"), "they would take letters that the filter leaves out")

	gateway.intercept("causes", nil)
	page.Type("nk")
	page.Click("#causes .heading .redrive")
	page.WaitForText("[role=status]", "Redrove 3 dead letters of mail.")
}

func TestPageDropsItsQuestionOnBack(t *testing.T) {
	t.Parallel()
	page, gateway := rigWithTwoCauses(t, 1).openThroughGateway("")
	page.Click(".attention .why > span a")
	page.Click("#causes .heading .discard")
	page.WaitForText("dialog[open]", "Discard 2 dead letters of mail?")
	page.Back()
	page.WaitForText("#clients", "mail")
	waitForCount(page, "dialog", 0)
	assert.Zero(t, gateway.count("discard"))
}

func TestPageSaysWhatBecameOfAChange(t *testing.T) {
	t.Parallel()
	r := rigWithTwoCauses(t, 3)
	r.broken.Store(false)
	page, gateway := r.openThroughGateway("dead?client=mail&after=0")
	redrive := func(n int) string { return ".selectable " + nth(".item", n) + " .redrive" }

	release := gateway.hang(t, "redrive")
	page.Click(redrive(1))
	page.Wait(`document.querySelector(".redrive[aria-busy=true]")`)
	r.post("discard", `{"client":"mail","ids":["`+r.letters()[0].ID+`"]}`)
	release()
	page.WaitForText("[role=status]", "nothing was done, as it was already redriven or discarded")

	gateway.intercept("redrive", func(w http.ResponseWriter, request *http.Request) {
		r.console.ServeHTTP(httptest.NewRecorder(), request)
		http.Error(w, "upstream closed", http.StatusBadGateway)
	})
	page.Click(redrive(2))
	page.WaitForText("[role=status]", "Redrive 1 dead letter of mail: the outcome is unknown")
	page.WaitForText(".chips", "mail 4")

	gateway.intercept("redrive", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"error":"the disk is full","count":2}`, http.StatusInternalServerError)
	})
	page.Click("#causes .heading .redrive")
	page.WaitForText("[role=status]", "Redrove 2 dead letters of mail, and then failed: the disk is full")

	page.Click("#selection input")
	page.Click("#selection .discard")
	page.WaitForText("dialog[open]", "Discard 4 dead letters of mail?")
	r.post("discard", `{"client":"mail","ids":["`+r.letters()[0].ID+`"]}`)
	page.Click("#confirm")
	page.WaitForText("[role=status]", "Discarded 3 dead letters of mail. The other 1 was already redriven or discarded")
	page.WaitForText(".empty", "mail has no dead letters")
}
