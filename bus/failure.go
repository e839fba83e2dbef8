package bus

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

// maxFailureText bounds the error text and the stack that a dead letter keeps.
const maxFailureText = 16 << 10

// fail discards what the attempt held, and decides what becomes of its event.
func (w *worker) fail(cause error, stack string) {
	w.mu.Lock()
	w.end(failed)
	w.mu.Unlock()

	c, ctx := w.client, w.client.bus.running
	if ctx.Err() != nil {
		return // Stop gave up on the attempt, so its event stays undelivered
	}
	// Sprint survives an Error method that panics, as that of a nil pointer may.
	failure := driver.Failure{Err: cause, Text: clip(fmt.Sprint(cause)), Stack: clip(stack)}
	attrs := append(w.attrs(), "error", failure.Text)
	if stack != "" {
		attrs = append(attrs, "stack", failure.Stack)
	}

	var err error
	switch number := w.delivery.Attempt; {
	case c.options.AtMostOnce:
		if err = w.source.Done(ctx, nil); err == nil {
			c.dropped.Add(1)
			c.bus.log.Warn("handler failed; event dropped", attrs...)
			w.report(observe.Dropped, failure)
		}
	case number >= c.options.Retry.Attempts || w.delivery.Last || isPermanent(cause):
		if err = w.source.Bury(ctx, failure); err == nil {
			c.bus.log.Error("handler failed; event is now a dead letter", attrs...)
			w.report(observe.Dead, failure)
		}
	default:
		wait := c.options.Retry.wait(number)
		if err = w.source.Retry(ctx, failure, wait); err == nil {
			c.retried.Add(1)
			c.bus.log.Warn("handler failed; will retry", append(attrs, "wait", wait)...)
			w.report(observe.Retried, failure)
		}
	}
	if err != nil {
		w.logUnrecorded(fmt.Errorf("%w (the handler's error: %s)", err, failure.Text))
	}
}

// isPermanent runs the Unwrap methods of a handler's error, which may panic too.
func isPermanent(err error) (permanent bool) {
	defer func() { _ = recover() }()
	_, permanent = errors.AsType[permanentError](err)
	return permanent
}

func clip(text string) string {
	if len(text) <= maxFailureText {
		return text
	}
	return strings.ToValidUTF8(text[:maxFailureText], "") + "…"
}

func (w *worker) logUnrecorded(err error) {
	w.began = time.Time{}
	if b := w.client.bus; b.running.Err() == nil {
		b.log.Warn("attempt not recorded; the event will come again, unless AtMostOnce or Unsubscribe drops it", append(w.attrs(), "error", err)...)
	}
}

func (w *worker) attrs() []any {
	return append(eventAttrs(w.client, w.delivery.Event), slog.Int("attempt", w.delivery.Attempt))
}

func eventAttrs(c *Client, e *driver.Event) []any {
	return []any{slog.String("client", c.name), slog.String("topic", e.Topic), slog.String("key", e.Key), slog.String("event", e.ID.String())}
}
