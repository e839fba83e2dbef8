// Package browsertest drives a real, headless Chromium for tests.
package browsertest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

const patience = time.Minute

// Page is a browser's one tab. Its methods wait for what they need, and fail the test.
type Page struct {
	t    testing.TB
	ctx  context.Context
	x, y float64 // where the mouse is
}

// Open starts a browser on the address, until the test ends. An uncaught
// exception or a breach of the content security policy fails the test.
func Open(t testing.TB, address string) *Page {
	t.Helper()
	program, err := exec.LookPath("chromium")
	if err != nil {
		testenv.Missing(t, "chromium", "install it and put it on PATH, as with apt-get install chromium")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // Chromium refuses to sandbox root
	)
	browser, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(browser)
	var watcher sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		closeBrowser()
		watcher.Wait()
	})
	require.NoError(t, chromedp.Do(ctx), "starting Chromium")

	messages := chromedp.Console(ctx)
	watcher.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.Type == chromedp.ConsoleException || m.Source == "security" {
				t.Errorf("the browser reports: %s (%s:%d)", m.Text, m.URL, m.Line+1)
			}
		}
	})
	p := &Page{t: t, ctx: ctx}
	run(p, "opening "+address, chromedp.Steps(chromedp.EmulateViewport(1280, 720), chromedp.Navigate(address)))
	return p
}

func run[T any](p *Page, doing string, action chromedp.Action[T]) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(p.t, err, doing)
	return result
}

// Eval returns the value of a JavaScript expression.
func Eval[T any](p *Page, expression string) T {
	p.t.Helper()
	return run(p, expression, chromedp.Evaluate[T](expression))
}

// Wait waits until a JavaScript expression is truthy.
func (p *Page) Wait(expression string) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); !Eval[bool](p, "Boolean("+expression+")"); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("never true: %s\nthe page says:\n%s", expression, Eval[string](p, "document.body.innerText"))
		}
	}
}

// WaitForText waits until an element that the CSS selector matches holds the text.
func (p *Page) WaitForText(selector, text string) {
	p.t.Helper()
	p.Wait(fmt.Sprintf("[...document.querySelectorAll(%s)].some(e => e.textContent.includes(%s))", literal(selector), literal(text)))
}

// Count returns how many elements the CSS selector matches now.
func (p *Page) Count(selector string) int {
	p.t.Helper()
	return Eval[int](p, "document.querySelectorAll("+literal(selector)+").length")
}

// Texts returns the text of each element that the CSS selector matches, once there is one.
func (p *Page) Texts(selector string) []string {
	p.t.Helper()
	p.WaitForText(selector, "")
	return Eval[[]string](p, "[...document.querySelectorAll("+literal(selector)+")].map(e => e.textContent)")
}

// Text returns the text of the first element that the CSS selector matches.
func (p *Page) Text(selector string) string {
	p.t.Helper()
	return p.Texts(selector)[0]
}

// Box is a place in the window, in CSS pixels.
type Box struct{ Left, Top, Right, Bottom float64 }

// Holds reports whether the other box lies within this one.
func (b Box) Holds(other Box) bool {
	return other.Left >= b.Left && other.Right <= b.Right && other.Top >= b.Top && other.Bottom <= b.Bottom
}

// Overlaps reports whether the boxes share any area.
func (b Box) Overlaps(other Box) bool {
	return b.Left < other.Right && other.Left < b.Right && b.Top < other.Bottom && other.Top < b.Bottom
}

// Boxes returns the places of the elements that the CSS selector matches, once there is one.
func (p *Page) Boxes(selector string) []Box {
	p.t.Helper()
	p.WaitForText(selector, "")
	return Eval[[]Box](p, "[...document.querySelectorAll("+literal(selector)+")].map(e => e.getBoundingClientRect()).map(r => ({Left: r.left, Top: r.top, Right: r.right, Bottom: r.bottom}))")
}

// Box returns the place of the first element that the CSS selector matches.
func (p *Page) Box(selector string) Box {
	p.t.Helper()
	return p.Boxes(selector)[0]
}

// Window returns the box of all that is in sight.
func (p *Page) Window() Box {
	p.t.Helper()
	return Eval[Box](p, "({Right: visualViewport.width, Bottom: visualViewport.height})")
}

// Go follows a link within the page, such as "#/events".
func (p *Page) Go(fragment string) {
	p.t.Helper()
	Eval[string](p, "location.hash = "+literal(fragment))
}

// Back presses the browser's Back button.
func (p *Page) Back() {
	p.t.Helper()
	Eval[bool](p, "history.back(), true")
}

// BecomePhone makes the window a touch screen that is 390 pixels wide.
func (p *Page) BecomePhone() {
	p.t.Helper()
	run(p, "becoming a phone", chromedp.EmulateViewport(390, 844, chromedp.EmulateMobile, chromedp.EmulateTouch))
}

func element(selector string) string { return "document.querySelector(" + literal(selector) + ")" }

func literal(text string) string {
	quoted, _ := json.Marshal(text) // every string encodes
	return string(quoted)
}
