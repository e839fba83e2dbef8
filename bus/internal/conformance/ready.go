package conformance

import (
	"context"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func readiness() map[string]func(*world) {
	return map[string]func(*world){
		"OnlyBetweenStartAndStop": func(w *world) {
			require.ErrorContains(w, w.bus.Ready(w.ctx), "not started")
			w.start()
			w.untilReady()
			require.NoError(w, w.bus.Stop(w.ctx))
			require.ErrorIs(w, w.bus.Ready(w.ctx), bus.ErrStopped)
		},
		"WhateverStateAClientIsIn": func(w *world) {
			options := attempts(1)
			options.MaxBacklog = 1
			w.handle("c", options, "a", func(context.Context, event) error { return errBroken })
			w.start()
			w.publish("a", "dead, which fills the backlog")
			w.flush()
			require.NoError(w, w.bus.Pause(w.ctx, "c"))
			w.untilReady()
		},
	}
}

// untilReady allows for a machine so busy that the database answers late.
func (w *world) untilReady() {
	w.Helper()
	w.until("the bus is ready", func() bool { return w.bus.Ready(w.ctx) == nil })
}
