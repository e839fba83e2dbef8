package main

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// tampered is channels, except that it publishes what change makes of each order.
func tampered(unordered bool, change func(topic int, o order, publish func(int, order))) peer {
	return peer{unordered: unordered, open: func(ctx context.Context, s shape, handlers []handler) (system, error) {
		sys, err := channels().open(ctx, s, handlers)
		return system{close: sys.close, publish: func(topic int, o order) (err error) {
			change(topic, o, func(topic int, o order) { err = sys.publish(topic, o) })
			return err
		}}, err
	}}
}

func TestTheCheckCatchesEveryKindOfWrongDelivery(t *testing.T) {
	type change = func(int, order, func(int, order))
	// at replaces events of topic 0, by position, with any number of others.
	at := func(instead map[int][]int) change {
		return func(topic int, o order, publish func(int, order)) {
			positions, found := instead[o.position()]
			if !found || topic != 0 {
				publish(topic, o)
				return
			}
			for _, n := range positions {
				publish(0, order{Serial: serial(0, 0, n)})
			}
		}
	}
	for name, test := range map[string]struct {
		change             change
		ordered, unordered string // the error, or nothing
	}{
		"untouched":     {at(nil), "", ""},
		"lost":          {at(map[int][]int{4: {}}), "got event 5 of publisher 0 on topic 0, and expected event 4", "never arrived"},
		"last lost":     {at(map[int][]int{9: {}}), "never arrived", "never arrived"},
		"swapped":       {at(map[int][]int{4: {5}, 5: {4}}), "expected event 4", ""},
		"repeated":      {at(map[int][]int{4: {4, 4}}), "expected event 5", "twice"},
		"last repeated": {at(map[int][]int{9: {9, 9}}), "expected event 10", "twice"},
		"misrouted":     {func(topic int, o order, publish func(int, order)) { publish(1-topic, o) }, "not its own", "not its own"},
	} {
		t.Run(name, func(t *testing.T) {
			for unordered, want := range map[bool]string{false: test.ordered, true: test.unordered} {
				synctest.Test(t, func(t *testing.T) {
					_, err := exchange(t.Context(), tampered(unordered, test.change), sparse(2), 20)
					if want == "" {
						require.NoError(t, err)
					} else {
						require.ErrorContains(t, err, want)
					}
				})
			}
		})
	}
}

func TestTheClockRunsUntilTheLastHandlerHasRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := exchange(t.Context(), slowed(plugbus(), 1000), fanOut(3), 50)
		require.NoError(t, err)
		require.EqualValues(t, 1000, c.nanoseconds)
	})
}
