// Package browsertest drives a real, headless Chromium for tests.
package browsertest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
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
	t   testing.TB
	ctx context.Context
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

// Click clicks, with the mouse, the first element that the CSS selector matches.
func (p *Page) Click(selector string) {
	p.t.Helper()
	p.WaitForText(selector, "")
	run(p, "clicking "+selector, chromedp.Click(chromedp.CSS(selector)))
}

// Type presses keys, such as "93\t\r", wherever the focus is.
func (p *Page) Type(keys ...string) {
	p.t.Helper()
	run(p, "typing", chromedp.KeyEvent(strings.Join(keys, "")))
}

func literal(text string) string {
	quoted, _ := json.Marshal(text) // every string encodes
	return string(quoted)
}
