package conformance

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buscron"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// Original is a backend from which a fixture is made.
type Original struct {
	Backend
	// Copy dumps the data and loads it anew. To a process on the copy, those that ran on this one have crashed.
	Copy func() Original
	// Index makes the store index the events so far, if its index is stored. It may publish one more.
	Index func(publish func())
}

// WriteFormat2 made the fixtures of format 2. It begins with the fixture of format 1,
// leaves every kind of state that format 2 has added, and returns the backend to dump.
//
// It takes about a minute, as it waits for the leases of three crashes.
func WriteFormat2(t *testing.T, o Original) Original {
	boot := func() watched {
		return watch(newWorld(t, Subject{Durable: true, New: func(*testing.T) Backend { return o.Backend }}))
	}
	w := boot()
	w.start()
	w.writeOutcomes()
	w.writeRetries()
	w.writeSwitches()
	w = boot()
	w.start()
	o.Index(func() { w.say("noise", "noise") })
	w.stop()

	for crash := range 3 {
		w = boot()
		crasher := w.gate()
		w.handle("crashes", bus.ClientOptions{}, "crashes", crasher.handle)
		w.start()
		if crash == 0 {
			for _, text := range []string{"crasher", "survivor"} {
				require.NoError(w, w.publisher("crashes").Publish(w.ctx, note{Key: "crasher", Text: text}))
			}
			interrupted := w.gate()
			w.handle("lossy", bus.ClientOptions{AtMostOnce: true}, "lossy", interrupted.handle)
			w.say("lossy", "interrupted")
			receive(w.world, interrupted.entered)
		}
		receive(w.world, crasher.entered)
		o = o.Copy()
	}

	// This process notes the last crash, so that no test has to wait for a lease.
	w = boot()
	w.publisher("crashes")
	require.NoError(w, w.bus.RegisterElsewhere(module("crashes")))
	w.handle("lossy", bus.ClientOptions{AtMostOnce: true}, "lossy", failWith(errBroken.Error()))
	w.start()
	time.Sleep(13 * time.Second) // the longest lease, and some heartbeats
	w.writeTimers()
	w.stop()

	// These are the only changes by hand. They make what was near its time due at any date, and keep the keys taken.
	for _, statement := range []string{
		fmt.Sprint("UPDATE plugbus_timers SET due = 1 WHERE due < ", time.Now().Add(2*time.Hour).UnixMicro()),
		"UPDATE plugbus_keys SET expires_at = 9000000000000000",
	} {
		_, err := o.DB.ExecContext(t.Context(), statement)
		require.NoError(t, err)
	}
	return o
}

func (w watched) stop() { require.NoError(w, w.bus.Stop(w.ctx)) }

func (w watched) untilShown(client, key string, state consoleapi.State) {
	w.Helper()
	w.until(fmt.Sprint(key, " is ", state), func() bool { return w.shown(client, key).State == state })
}

func (w watched) writeOutcomes() {
	var mended atomic.Bool
	handle := func(ctx context.Context, e event) error {
		if err := bus.Once(ctx, w.DB, func(context.Context, *sql.Tx) error { return nil }); err != nil {
			return err
		}
		if mended.Load() || e.Key == "fine" || e.Key == "Shop/93" {
			return nil
		}
		return bus.Permanent(errBroken)
	}
	w.handle("letters", bus.ClientOptions{}, "letters", handle)
	w.handle("replays", bus.ClientOptions{}, "replays", handle)
	w.handle("lossy", bus.ClientOptions{AtMostOnce: true}, "lossy", failWith(errBroken.Error()))
	w.say("letters", "fine", bus.IdempotencyKey("i"))
	w.say("letters", "Shop/93")
	w.say("letters", "dead", bus.WithHeader("h", "v w"))
	discarded, redriven := bus.NewID(), bus.NewID()
	w.say("letters", "discarded", bus.WithID(discarded))
	w.say("letters", "redriven", bus.WithID(redriven))
	w.say("replays", "replayed")
	w.say("lossy", "dropped")
	w.flush()

	mended.Store(true)
	_, err := w.bus.Discard(w.ctx, "letters", discarded)
	require.NoError(w, err)
	_, err = w.bus.Redrive(w.ctx, "letters", redriven)
	require.NoError(w, err)
	_, err = w.bus.DiscardAll(w.ctx, "replays")
	require.NoError(w, err)
	require.NoError(w, w.bus.Replay(w.ctx, "replays", time.Time{}))
	w.flush()

	subscription := w.subscribe(w.client("leaver", bus.ClientOptions{}), "leaver", failWith("never called"))
	require.NoError(w, w.bus.Pause(w.ctx, "leaver"))
	w.say("leaver", "unsubscribed")
	w.untilShown("leaver", "unsubscribed", consoleapi.Waiting)
	require.NoError(w, subscription.Unsubscribe(w.ctx))
}

// writeRetries pauses its clients, so that their events still wait when the hour has passed.
func (w watched) writeRetries() {
	hourly := bus.ClientOptions{Retry: bus.Retry{Min: time.Hour, Max: time.Hour}}
	w.handle("retries", hourly, "retries", func(context.Context, event) error { return errBroken })
	w.handle("later", hourly, "later", func(context.Context, event) error { return bus.RetryAfter(time.Hour, errBroken) })
	w.say("retries", "retrying")
	require.NoError(w, w.publisher("retries").Publish(w.ctx, note{Key: "retrying", Text: "behind"}))
	abandoned := bus.NewID()
	w.say("later", "abandoned", bus.WithID(abandoned))
	w.untilShown("later", "abandoned", consoleapi.Retrying)
	_, err := w.bus.GiveUp(w.ctx, "later", abandoned)
	require.NoError(w, err)
	w.say("later", "postponed")
	for client, key := range map[string]string{"retries": "retrying", "later": "postponed"} {
		w.untilShown(client, key, consoleapi.Retrying)
		require.NoError(w, w.bus.Pause(w.ctx, client))
	}
}

// writeSwitches leaves the module "off" off, and "back" on again. It stops the bus.
func (w watched) writeSwitches() {
	w.reopen()
	w.publisher("off")
	w.publisher("back")
	w.switchOn(module("off"))
	w.switchOn(module("back"))
	w = watch(w.world)
	w.start()
	require.NoError(w, w.bus.Pause(w.ctx, "off"))
	w.say("off", "kept")
	w.untilShown("off", "kept", consoleapi.Waiting)

	w.reopen()
	w.switchOff(module("off"))
	w.switchOff(module("back"))
	w = watch(w.world)
	w.start()
	w.until("both are off", func() bool { return w.stats("off").Off && w.stats("back").Off })
	w.say("off", "missed")
	w.say("back", "passed")
	w.untilShown("back", "passed", consoleapi.NotSubscribed)

	w.reopen()
	w.publisher("back")
	w.switchOn(module("back"))
	w.start()
	w.say("back", "resumed")
	w.flush()
	w.stop()
}

func (w watched) writeTimers() {
	const century = 100 * 365 * 24 * time.Hour
	w.listen("timers", "timers")
	w.say("timers", "due", bus.Timer("due"), bus.After(time.Hour), bus.WithHeader("h", "v"))
	w.say("timers", "first", bus.Timer("first"), bus.After(century))
	w.say("timers", "second", bus.Timer("second"), bus.After(century))
	w.say("timers", "delayed", bus.After(century))
	require.NoError(w, buscron.Register(w.ctx, w.bus, "cron", everyMinute()))
}
