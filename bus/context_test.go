package bus_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// keepContexts has a client handle n events, and returns the contexts of its attempts.
func (r *rig) keepContexts(options bus.ClientOptions, n int, result func(int) error) (kept []context.Context) {
	r.subscribe(r.client("keeper", options), "kept", func(ctx context.Context, e bus.Event[int]) error {
		kept = append(kept, ctx)
		return result(e.Payload)
	})
	r.publish("kept", n)
	r.flush()
	return kept
}

func succeed(int) error { return nil }

func TestAKeptContextRemembersHowItsOwnAttemptEnded(t *testing.T) {
	inBubble(t, func(r *rig) {
		kept := r.keepContexts(bus.ClientOptions{AtMostOnce: true}, 500, func(i int) error {
			if i%3 == 0 {
				return errBroken
			}
			return nil
		})
		require.Len(r, kept, 500)
		p := r.publisher("a")
		for i, ctx := range kept {
			if err := p.Publish(ctx, i); i%3 == 0 {
				require.ErrorIs(r, err, bus.ErrAborted)
			} else {
				require.NoError(r, err)
			}
		}
		s := r.stats("keeper")
		require.Equal(r, []uint64{333, 167}, []uint64{s.Handled, s.Dropped})
	})
}

func TestAKeptContextWaitsForRoomLikeAnyOther(t *testing.T) {
	for name, timeout := range map[string]time.Duration{"no timeout": 0, "timeout": time.Hour} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(r *rig) {
				kept := r.keepContexts(bus.ClientOptions{Timeout: timeout}, 1, succeed)[0]
				r.subscribe(r.client("full", bus.ClientOptions{MaxBacklog: 1}), "a", waitFor(nil))
				p := r.publisher("a")
				require.NoError(r, p.Publish(kept, 0))
				waited := func(ctx context.Context) time.Duration {
					began := time.Now()
					require.ErrorIs(r, p.Publish(ctx, 1), bus.ErrFull)
					return time.Since(began)
				}
				require.Equal(r, 2*time.Second, waited(kept))
				ctx, cancel := context.WithTimeout(context.WithoutCancel(kept), time.Second)
				defer cancel()
				require.Equal(r, time.Second, waited(ctx))
			})
		})
	}
}

func TestNilClientsAreRefused(t *testing.T) {
	topic := bus.NewTopic[int]("a")
	_, publishErr := bus.NewPublisher(nil, topic)
	_, subscribeErr := bus.Subscribe(t.Context(), nil, topic, waitFor(nil))
	_, allErr := bus.SubscribeAll(t.Context(), nil, func(context.Context, bus.Event[any]) error { return nil })
	for _, err := range []error{publishErr, subscribeErr, allErr} {
		require.ErrorContains(t, err, "the client is nil")
	}
}
