package browsertest

import (
	"context"
	"strings"

	"github.com/chromedp/chromedp"
)

// params are those of a command of the DevTools protocol.
type params map[string]any

func (p *Page) call(method string, with params) {
	p.t.Helper()
	run(p, method, chromedp.Func(func(ctx context.Context, tab *chromedp.Target) error { return tab.Call(ctx, method, with, nil) }))
}

// middle waits until the element is enabled, scrolls it into sight if need be, and returns the middle of its first line.
func (p *Page) middle(selector string) (x, y float64) {
	p.t.Helper()
	p.Wait(element(selector) + `?.matches(":not([aria-disabled=true])")`)
	point := Eval[[2]float64](p, `(e => {
		e.scrollIntoView({block: "nearest"});
		const r = e.getClientRects()[0];
		return [r.left + r.width / 2, r.top + r.height / 2];
	})(`+element(selector)+")")
	return point[0], point[1]
}

func (p *Page) mouse(kind string, x, y float64, clicks int) {
	p.t.Helper()
	button := "left"
	if clicks == 0 {
		button = "none"
	}
	p.call("Input.dispatchMouseEvent", params{"type": kind, "x": x, "y": y, "button": button, "clickCount": clicks})
}

// Point moves the mouse to the first element that the CSS selector matches, and leaves it there.
func (p *Page) Point(selector string) {
	p.t.Helper()
	p.x, p.y = p.middle(selector)
	p.mouse("mouseMoved", p.x, p.y, 0)
}

// Click clicks, with the mouse, the first element that the CSS selector matches.
func (p *Page) Click(selector string) {
	p.t.Helper()
	p.Point(selector)
	p.press(1)
}

// ClickAgain is the second half of a double click. It lands on whatever is under the mouse by now.
func (p *Page) ClickAgain() {
	p.t.Helper()
	p.press(2)
}

func (p *Page) press(clicks int) {
	p.t.Helper()
	p.mouse("mousePressed", p.x, p.y, clicks)
	p.mouse("mouseReleased", p.x, p.y, clicks)
}

// Drag drags the mouse from the element by so many pixels.
func (p *Page) Drag(selector string, right, down float64) {
	p.t.Helper()
	p.Point(selector)
	p.mouse("mousePressed", p.x, p.y, 1)
	p.x, p.y = p.x+right, p.y+down
	p.mouse("mouseMoved", p.x, p.y, 1)
	p.mouse("mouseReleased", p.x, p.y, 1)
}

// Wheel turns the mouse's wheel where it points, with or without Ctrl.
func (p *Page) Wheel(down float64, ctrl bool) {
	p.t.Helper()
	modifiers := chromedp.ModifierNone
	if ctrl {
		modifiers = chromedp.ModifierCtrl
	}
	p.call("Input.dispatchMouseEvent", params{"type": "mouseWheel", "x": p.x, "y": p.y, "deltaX": 0, "deltaY": down, "modifiers": modifiers})
}

// Finger is how far a finger moves on a touch screen.
type Finger struct{ Right, Down float64 }

// Swipe puts fingers on the element, side by side, and moves them. Two that part are a pinch.
func (p *Page) Swipe(selector string, fingers ...Finger) {
	p.t.Helper()
	const steps, gap = 5, 30
	x, y := p.middle(selector)
	touch := func(kind string, part float64) {
		var points []params
		for i, f := range fingers {
			points = append(points, params{"id": i, "x": x + float64(i)*gap + part*f.Right, "y": y + part*f.Down})
		}
		p.call("Input.dispatchTouchEvent", params{"type": kind, "touchPoints": points})
	}
	touch("touchStart", 0)
	for step := range steps {
		touch("touchMove", float64(step+1)/steps)
	}
	touch("touchEnd", 1)
}

// Type presses keys, such as "93\t\r", wherever the focus is.
func (p *Page) Type(keys ...string) {
	p.t.Helper()
	run(p, "typing", chromedp.KeyEvent(strings.Join(keys, "")))
}
