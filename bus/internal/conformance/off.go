package conformance

import (
	"context"
	"database/sql"
	"maps"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// picky is a recorder that gives up on the text "bad".
type picky struct{ recorder }

func (p *picky) handle(ctx context.Context, e event) error {
	if e.Payload.Text == "bad" {
		return bus.Permanent(errBroken)
	}
	return p.record(ctx, e)
}

// switchable is the module "m", which takes the topic "a" and has room for few events.
func switchable(limit int, options ...bus.SubscribeOption) *bus.Manifest {
	return bus.NewManifest("m", bus.Subscribes(topic("a"), (*picky).handle, options...), bus.Publishes(topic("b")),
		bus.Configure(bus.ClientOptions{MaxBacklog: limit}))
}

// switchOn registers the module, and leaves the start to the caller.
func (w *world) switchOn(m *bus.Manifest) *picky {
	w.Helper()
	w.publisher("a")
	c, err := w.bus.Register(m)
	require.NoError(w, err)
	got := &picky{}
	require.NoError(w, c.Bind(got))
	return got
}

func (w *world) switchOff(m *bus.Manifest) {
	w.Helper()
	require.NoError(w, w.bus.RegisterOff(m))
}

// refusal returns the error of a publish at a full backlog. In a transaction, that does not wait.
func (w *world) refusal(name string) (err error) {
	w.Helper()
	w.until("a publish is refused", func() bool {
		err = bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error { return w.publisher(name).Publish(ctx, said("more")) })
		return err != nil
	})
	require.ErrorIs(w, err, bus.ErrFull)
	return err
}

// switchedOff has the cases about a module that is switched off, and about one that is removed instead.
func switchedOff(durable bool) map[string]func(*world) {
	cases := map[string]func(*world){
		"ItGetsNoEventsAndItsSubscribersStart": func(w *world) {
			w.switchOff(switchable(1))
			downstream, err := w.bus.Register(bus.NewManifest("downstream", bus.Subscribes(topic("b"), (*recorder).record)))
			require.NoError(w, err)
			require.NoError(w, downstream.Bind(&recorder{}))
			w.start() // although nobody publishes "a" yet
			other := w.listen("other", "a")
			w.publish("a", "1", "2", "3")
			w.flush()
			require.Equal(w, []string{"1", "2", "3"}, other.texts())
			require.Equal(w, bus.Stats{Client: "m", MaxBacklog: 1, Off: true}, w.stats("m"))
			require.False(w, w.stats("other").Off)
			require.NoError(w, w.bus.Stop(w.ctx))
		},
	}
	if durable {
		maps.Copy(cases, switchedOffOnAStore())
	}
	return cases
}

func switchedOffOnAStore() map[string]func(*world) {
	return map[string]func(*world){
		"ItKeepsItsBacklogAndDeadLettersForWhenItIsOn": func(w *world) {
			m := switchable(3)
			w.switchOn(m)
			w.start()
			w.publish("a", "bad")
			w.flush()
			w.reopen()
			w.publish("a", "kept 1", "kept 2") // it is full now

			w.reopen()
			w.switchOff(m)
			w.start()
			w.publish("a", "missed", "missed", "missed", "missed")
			dropped, err := w.bus.Forget(w.ctx, "m")
			require.NoError(w, err)
			require.Zero(w, dropped)
			s := w.stats("m")
			require.Equal(w, bus.Stats{Client: "m", Backlog: 2, OldestAge: s.OldestAge, Dead: 1, MaxBacklog: 3, Off: true}, s)

			w.reopen()
			got := w.switchOn(switchable(10))
			w.publish("a", "new")
			require.Equal(w, 3, w.stats("m").Backlog)
			w.start()
			w.flush()
			require.Equal(w, []string{"kept 1", "kept 2", "new"}, got.texts())
			require.Equal(w, bus.Stats{Client: "m", Dead: 1, MaxBacklog: 10, Handled: 3}, w.stats("m"))
		},
		"ItsBacklogOutlastsSeveralSwitches": func(w *world) {
			m := switchable(10)
			for _, text := range []string{"1", "2", "3"} {
				w.switchOn(m)
				w.publish("a", text)
				w.reopen()
				w.switchOff(m)
				w.publish("a", "missed")
				w.reopen()
			}
			got := w.switchOn(m)
			w.start()
			w.flush()
			require.Equal(w, []string{"1", "2", "3"}, got.texts())
		},
		"ItStaysOffForAProcessThatListsItElsewhere": func(w *world) {
			m := switchable(1)
			w.switchOn(m)
			w.reopen()
			w.switchOff(m)
			w.reopen()
			require.Equal(w, bus.Stats{Client: "m", MaxBacklog: 1, Off: true}, w.stats("m"), "no process declares it, but it is no orphan")

			require.NoError(w, w.bus.RegisterElsewhere(m))
			w.publish("a", "1", "2", "3")
			w.start()
			require.Equal(w, bus.Stats{Client: "m", MaxBacklog: 1, Off: true}, w.stats("m"))
		},
		"ARollingDeployTakesNothingFromReplicasThatHaveItOn": func(w *world) {
			m := switchable(10)
			old, off, next := w.anotherProcess(), w.anotherProcess(), w.anotherProcess()
			before := old.switchOn(m)
			old.start()
			off.switchOff(m)
			off.start()
			off.publish("a", "1", "2")
			require.False(w, off.stats("m").Off)
			old.flush()
			require.Equal(w, []string{"1", "2"}, before.texts())

			require.NoError(w, old.bus.Stop(w.ctx))
			w.until("the module is off", func() bool { return w.stats("m").Off })
			w.publish("a", "missed")
			off.publish("a", "missed")
			off.flush()

			after := next.switchOn(m)
			off.publish("a", "3")
			next.start()
			w.publish("a", "4")
			// The other process may have switched it off just as it subscribed. A heartbeat undoes that, but Flush does not wait for one.
			w.until("both events arrive", func() bool { return len(after.texts()) >= 2 })
			next.flush()
			require.Equal(w, []string{"3", "4"}, after.texts())
			require.False(w, off.stats("m").Off)
		},
		"ReplayAndRedriveQueueEventsForWhenItIsOn": func(w *world) {
			m := switchable(10)
			w.switchOn(m)
			w.start()
			w.publish("a", "bad")
			w.flush()
			w.reopen()
			w.switchOff(m)
			w.publish("a", "missed before")
			from := time.Now()
			w.publish("a", "replayed")
			require.NoError(w, w.bus.Replay(w.ctx, "m", from))
			w.redriveAll("m", 1)
			w.publish("a", "missed after")
			require.Equal(w, 2, w.stats("m").Backlog)

			w.reopen()
			got := w.switchOn(m)
			w.start()
			w.flush()
			require.Equal(w, []string{"replayed"}, got.texts())
			require.Len(w, w.dead("m"), 1)
		},
		"FromOldestBeginsWhenItIsFirstOn": func(w *world) {
			m := switchable(10, bus.FromOldest())
			w.publish("a", "1")
			w.switchOff(m)
			require.NoError(w, w.anotherProcess().bus.RegisterElsewhere(m))
			w.publish("a", "2")
			require.Zero(w, w.stats("m").Backlog)

			w.reopen()
			got := w.switchOn(m)
			w.start()
			w.flush()
			require.Equal(w, []string{"1", "2"}, got.texts())
		},
		"ForgetRemovesItOnceNoProcessHasIt": func(w *world) {
			m := switchable(10)
			w.switchOn(m)
			w.publish("a", "kept")
			w.reopen()
			w.switchOff(m)
			w.publish("a", "missed")
			w.reopen()
			dropped, err := w.bus.Forget(w.ctx, "m")
			require.NoError(w, err)
			require.Equal(w, 1, dropped)
			all, err := w.bus.Stats(w.ctx)
			require.NoError(w, err)
			require.Len(w, all, 1, "only the producer")
		},
		"OnlyAnOrphansFullBacklogAdvisesForget": func(w *world) {
			m := switchable(2)
			w.switchOn(m)
			require.ErrorContains(w, w.refusal("a"), "speed up its handlers")
			w.reopen()
			require.NoError(w, w.bus.RegisterElsewhere(m))
			require.NotContains(w, w.refusal("a").Error(), "Forget")

			w.reopen()
			require.Regexp(w, `client "m" .* an orphan.*\["a"\].* Bus\.Forget`, w.refusal("a").Error())
			_, err := w.bus.Forget(w.ctx, "m")
			require.NoError(w, err)
			w.publish("a", "fits")
		},
	}
}
