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

// outageWait is the pause before an attempt that did not count is made again.
const outageWait = 250 * time.Millisecond

// fail discards what the attempt staged, decides what becomes of its event, and returns that.
func (w *worker) fail(cause error, stack string) driver.Action {
	others := w.discard()
	failure := describeFailure(cause, stack)
	return w.settleFailure(others, failure, w.decide(failure))
}

// settleFailure records, counts and logs the outcome of an attempt that has been discarded.
func (w *worker) settleFailure(others []*driver.Delivery, failure driver.Failure, outcome driver.Outcome) driver.Action {
	c, ctx := w.client, w.client.bus.running
	if outcome.Action != driver.Snooze && outcome.Action != driver.Ack {
		others = nil // only an event's own failure counts against it, so they go back to the queue
	}
	outcome.More = len(others)
	err := w.source.Settle(ctx, outcome)
	if outcome.Action == driver.Postpone {
		err = errors.New("the store was unavailable, so the attempt does not count")
	}
	if err != nil {
		w.logUnrecorded(fmt.Errorf("%w (the handler's error: %s)", err, failure.Text))
		return driver.Postpone
	}

	attrs, events := append(w.attrs(), "error", failure.Text), uint64(1+len(others))
	if failure.Stack != "" {
		attrs = append(attrs, "stack", failure.Stack)
	}
	if events > 1 {
		attrs = append(attrs, "batch", events)
	}
	switch outcome.Action {
	case driver.Retry:
		c.retried.Add(1)
		c.bus.log.Warn("handler failed; will retry", append(attrs, "wait", outcome.Wait)...)
		c.warnIfProbing()
		w.report(observe.Retried, failure)
	case driver.Snooze:
		c.retried.Add(events)
		c.bus.log.Info("handler asked for a later attempt", append(attrs, "wait", outcome.Wait)...)
		w.reportAll(others, observe.Retried, failure)
	case driver.GiveUp:
		c.bus.log.Error("handler failed; event is now a dead letter", attrs...)
		w.report(observe.Dead, failure)
	default:
		c.dropped.Add(events)
		c.bus.log.Warn("handler failed; event dropped", attrs...)
		w.reportAll(others, observe.Dropped, failure)
	}
	return outcome.Action
}

func describeFailure(cause error, stack string) driver.Failure {
	// Sprint survives an Error method that panics, as that of a nil pointer may.
	return driver.Failure{Err: cause, Text: clip(fmt.Sprint(cause)), Stack: clip(stack)}
}

// decide is the failure policy.
func (w *worker) decide(failure driver.Failure) driver.Outcome {
	c, ctx, number := w.client, w.client.bus.running, w.delivery.Attempt
	_, permanent := findError[permanentError](failure.Err)
	later, notNow := findError[retryAfterError](failure.Err)
	switch {
	case ctx.Err() != nil: // Stop gave up on the attempt, so its event stays undelivered
		return driver.Outcome{Action: driver.Postpone, Wait: outageWait}
	case c.options.AtMostOnce:
		return driver.Outcome{Action: driver.Ack, Failure: failure}
	case notNow && !permanent:
		return driver.Outcome{Action: driver.Snooze, Failure: failure, Wait: later.wait}
	case w.source.IsOutage(ctx, failure.Err):
		return driver.Outcome{Action: driver.Postpone, Wait: outageWait}
	case number < c.maxAttempts() && !permanent:
		return driver.Outcome{Action: driver.Retry, Failure: failure, Wait: c.options.Retry.wait(number)}
	case c.options.PerProcess: // it keeps no dead letters
		return driver.Outcome{Action: driver.Ack, Failure: failure}
	}
	return driver.Outcome{Action: driver.GiveUp, Failure: failure}
}

func (c *Client) maxAttempts() int {
	if hooks := c.bus.testHooks; hooks != nil {
		return min(c.options.Retry.Attempts, hooks.MaxAttempts())
	}
	return c.options.Retry.Attempts
}

// findError runs the Unwrap methods of a handler's error, which may panic too.
func findError[E error](err error) (found E, ok bool) {
	defer func() { _ = recover() }()
	return errors.AsType[E](err)
}

// isError is findError for [errors.Is].
func isError(err, target error) (is bool) {
	defer func() { _ = recover() }()
	return errors.Is(err, target)
}

// setProbing is called under the store's lock, so the warning is left to a worker.
func (c *Client) setProbing(probing bool) {
	c.probing.Store(probing)
	c.owesWarning.Store(probing)
}

func (c *Client) warnIfProbing() {
	if c.owesWarning.Swap(false) {
		c.bus.log.Warn("many events have failed in a row, as in an outage; new ones start only as probes until one succeeds", "client", c.name)
	}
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
