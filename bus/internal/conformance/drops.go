package conformance

import (
	"context"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// dropsElsewhere has the cases about events that a process drops for a client that it does not run.
func dropsElsewhere() map[string]func(*world) {
	return map[string]func(*world){
		"FullAtMostOnceQueueIsCounted": func(w *world) {
			const published, limit = 20, 5
			options, got := bus.ClientOptions{AtMostOnce: true, MaxBacklog: limit}, &recorder{}
			w.handle("c", options, "a", got.record)
			w.reopen()
			for i := range published {
				w.publish("a", strconv.Itoa(i))
			}
			byPublisher := w.stats("c").Dropped

			w.reopen()
			w.handle("c", options, "a", got.record)
			w.start()
			w.flush()
			require.Less(w, len(got.events()), published)
			require.EqualValues(w, published-len(got.events()), byPublisher+w.stats("c").Dropped)
		},
		"DiscardIsCounted": func(w *world) {
			w.handle("c", attempts(1), "a", func(context.Context, event) error { return errBroken })
			w.start()
			w.publish("a", "1", "2")
			w.flush()
			w.reopen()
			_, err := w.bus.DiscardAll(w.ctx, "c")
			require.NoError(w, err)
			require.EqualValues(w, 2, w.stats("c").Dropped)
		},
	}
}
