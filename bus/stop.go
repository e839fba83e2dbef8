package bus

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// Stop ends the bus. It refuses new outside publishes, waits for transactions
// that hold events, and lets handlers finish. In memory it also resumes paused
// clients and drains every queue; a durable store keeps its queues for the next start.
//
// If the context ends first, Stop ends the handlers' contexts and returns an
// error that says what was left. It never waits for delayed events: a durable
// store keeps them, and in memory they are lost, which the error reports.
// Further calls wait for the first, and return its result.
//
// So give Stop a new context with a timeout, and not the one that a signal has
// ended. Call it after your server has finished its requests, which may still
// publish, and before you close the database.
func (b *Bus) Stop(ctx context.Context) error {
	if s := scopeOf(ctx); s.inHandlerOf(b) || s.tx.DelaysStopOf(&b.transactions) {
		return errors.New("bus: Stop would wait for the handler or transaction that called it; call it from outside")
	}
	b.mu.Lock()
	first, started := !b.stopping.Swap(true), b.started
	b.mu.Unlock()
	if first {
		b.stopErr = b.stop(ctx, started)
		close(b.stopped)
	} else if !notify.Wait(ctx, b.stopped, notify.Forever) {
		return b.unfinished(ctx, "Stop", ctx.Err())
	}
	return b.stopErr
}

func (b *Bus) stop(ctx context.Context, started bool) error {
	b.store.BeginStop()
	b.endAccepting()
	err := b.finishWork(ctx, started)
	if err != nil {
		// List what is running before ending the handlers' contexts, which lets them return.
		err = b.unfinished(ctx, "Stop", err)
	}
	b.endRunning()
	b.watchdog.stop()
	return errors.Join(err, b.store.Close(ctx))
}

func (b *Bus) finishWork(ctx context.Context, started bool) error {
	err := b.transactions.Open.Wait(ctx)
	if err != nil || !started {
		// Time is up, or no worker was started, so an ended context keeps Drain from waiting.
		over, cancel := context.WithCancel(ctx)
		cancel()
		if b.store.Drain(over) != nil && err == nil {
			return ErrStopped
		}
		return err
	}
	if err := b.store.Drain(ctx); err != nil {
		return err
	}
	// No attempt is running, so the workers only have to leave, however late it is.
	return b.workers.Wait(context.WithoutCancel(ctx))
}

// unfinished explains why a wait for the queues failed.
func (b *Bus) unfinished(ctx context.Context, call string, cause error) error {
	var left []string
	unbound := map[string]bool{}
	b.mu.Lock()
	if !b.started {
		left = append(left, "the bus was not started")
	}
	for name, c := range b.clients {
		unbound[name] = b.started && c.checkBound() != nil
	}
	b.mu.Unlock()
	if n := b.transactions.Open.Count(); n > 0 {
		left = append(left, fmt.Sprintf("%d open transactions hold events", n))
	}
	running := map[string][]string{}
	for _, a := range b.runningAttempts() {
		name := a.client().name
		running[name] = append(running[name], fmt.Sprintf("%s %v", a.event.Topic, a.event.ID))
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	all, err := b.store.Status(ctx)
	if err != nil {
		left = append(left, fmt.Sprintf("the backlog is unknown (%v), and handlers are running for %v", err, running))
	}
	for _, s := range all {
		if s.Backlog == 0 && running[s.Client] == nil {
			continue
		}
		text := fmt.Sprintf("client %q has %d undelivered", s.Client, s.Backlog)
		if s.Paused {
			text += " and is paused"
		}
		if unbound[s.Client] {
			text += " and awaits its receivers from Client.Bind"
		}
		if events := running[s.Client]; events != nil {
			text += fmt.Sprintf(" and %d running (%s)", len(events), strings.Join(events, ", "))
		}
		left = append(left, text)
	}
	if len(left) == 0 {
		return fmt.Errorf("bus: %s did not finish: %w", call, cause)
	}
	return fmt.Errorf("bus: %s did not finish: %s: %w", call, strings.Join(left, "; "), cause)
}
