package dispatch

import (
	"context"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Settle implements driver.Worker.
func (w *Worker[R]) Settle(ctx context.Context, outcome driver.Outcome) error {
	d := w.dispatcher
	messages := w.messages[w.settled:][:1+outcome.More]
	w.settled += len(messages)
	if outcome.Action != driver.Ack {
		messages = firstOfEachKey(messages) // the others wait behind them
	}
	if outcome.Action == driver.Retry || outcome.Action == driver.Snooze {
		d.mu.Lock() // for RetryNow
		retryAt := d.options.Clock.Now().Add(outcome.Wait)
		for _, m := range messages {
			m.RetryAt = retryAt
		}
		d.mu.Unlock()
	}
	for _, m := range messages {
		// If a suspect's ack were lost, the next crash would count as its own.
		w.outcomes = append(w.outcomes, Settlement[R]{Message: m, Outcome: outcome, Immediate: w.markWith == deadAt})
		outcome.Events = nil // they go with the first
	}
	err := d.consumer.Settle(ctx, w.outcomes[w.recorded:])
	if err != nil {
		w.setUnrecorded(firstOfEachKey(messages))
		return err
	}
	w.recorded = len(w.outcomes)
	return nil
}

// setUnrecorded ends the worker's outcomes with the messages of a write that has failed.
func (w *Worker[R]) setUnrecorded(messages []*Message[R]) {
	clear(w.outcomes[w.recorded:])
	w.outcomes = w.outcomes[:w.recorded]
	for _, m := range messages {
		w.outcomes = append(w.outcomes, Settlement[R]{Message: m, Outcome: driver.Outcome{Action: driver.Postpone}})
	}
}

func firstOfEachKey[R any](messages []*Message[R]) []*Message[R] {
	if len(messages) == 1 {
		return messages
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(messages), func(m *Message[R]) bool {
		again := seen[m.OrderKey]
		seen[m.OrderKey] = true
		return again
	})
}

// Finish applies the outcomes of the worker's messages, if it has any. Next calls it,
// and not Settle, so that they count as running until the bus has reported them.
func (w *Worker[R]) Finish() {
	d, messages := w.dispatcher, w.messages
	if len(messages) == 0 {
		return
	}
	d.mu.Lock()
	w.messages = messages[:0]
	w.endLead()
	d.running--
	if d.running == 0 {
		d.noneRunning.Notify()
	}
	w.recordAttempt(messages[0])
	// Give back first, so that a message that has to wait can park those behind it.
	returned := w.withoutOutcome(messages)
	w.gone = append(w.gone, d.giveBack(returned)...)
	for i, each := range w.outcomes {
		d.breaker.record(each.OrderKey, each.Seq, each.Attempts+1, each.Action)
		if gone := d.apply(each, i < w.recorded); gone {
			w.gone = append(w.gone, each.Message)
		}
	}
	d.reloadStale(returned)
	d.mu.Unlock()

	for _, m := range w.gone {
		if d.options.Finished != nil {
			d.options.Finished(m)
		}
	}
	// An idle worker keeps no event alive.
	clear(messages)
	clear(w.outcomes)
	clear(w.gone)
	w.outcomes, w.gone, w.settled, w.recorded, w.delivery = w.outcomes[:0], w.gone[:0], 0, 0, driver.Delivery{}
}

// withoutOutcome returns the messages that Settle has not reached, or has passed over.
func (w *Worker[R]) withoutOutcome(messages []*Message[R]) (rest []*Message[R]) {
	outcomes := w.outcomes
	for _, m := range messages {
		if len(outcomes) > 0 && outcomes[0].Message == m {
			outcomes = outcomes[1:]
		} else {
			rest = append(rest, m)
		}
	}
	return rest
}

// recordAttempt tells the rules for probes and crashes that the worker's turn, which began with that message, has ended. It needs d.mu.
func (w *Worker[R]) recordAttempt(first *Message[R]) {
	d := w.dispatcher
	if len(w.outcomes) == 0 {
		d.breaker.endProbe(first.Seq)
	}
	if d.options.Isolation == nil {
		return
	}
	now := d.options.Clock.Now()
	d.options.Isolation.leave(w.markWith == deadAt, now)
	if w.markWith != 0 && len(w.outcomes) > 0 && w.outcomes[0].Action != driver.Postpone {
		d.endMarked(first, now.Sub(w.began))
	}
}

// apply reports whether the message has left the queue for good. It needs d.mu.
func (d *Dispatcher[R]) apply(outcome Settlement[R], recorded bool) (gone bool) {
	m, action := outcome.Message, outcome.Action
	switch {
	case m.state == done, action == driver.Ack, action == driver.GiveUp:
		m.state = done
		d.dequeue(m)
		return true
	case action == driver.Drop, m.deleted:
		m.state = forgotten
		d.countIfDropped(m) // or later, when the store reports it as deleted
		d.dequeue(m)
		return true
	}

	m.state = queued
	switch {
	case !recorded:
		m.needsReload = true // a write that seemed to fail may have gone through
		d.postpone(m, errorPause)
	case action == driver.Retry, action == driver.Snooze:
		m.Attempts += action.Attempts()
		d.reschedule(m)
	default:
		d.postpone(m, outcome.Wait)
	}
	return false
}
