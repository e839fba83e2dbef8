package bus_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

const loopWarning = "endless loop"

// countDown adds a client that answers each number above zero with the next lower one, on each of the topics.
func (r *rig) countDown(client, from string, to ...string) {
	var publishers []*bus.Publisher[int]
	for _, topic := range to {
		publishers = append(publishers, r.publisher(topic))
	}
	r.subscribe(r.client(client, bus.ClientOptions{}), from, func(ctx context.Context, e bus.Event[int]) error {
		for _, p := range publishers {
			if e.Payload == 0 {
				break
			}
			if err := p.Publish(ctx, e.Payload-1); err != nil {
				return err
			}
		}
		return nil
	})
}

// run publishes the number, and waits for all that follows from it.
func (r *rig) run(topic string, n int) {
	r.Helper()
	require.NoError(r, r.publisher(topic).Publish(r.ctx, n))
	r.flush()
}

func TestALoopIsNamedWithoutItsWayInAndItsSideEffects(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.countDown("door", "start", "b")
		r.countDown("x", "a", "aside", "b")
		r.countDown("y", "b", "c")
		r.countDown("z", "c", "a")
		r.countDown("bystander", "aside", "unheard")
		r.run("start", 1000)
		require.Equal(r, 1, r.log.Count(loopWarning))
		require.Contains(r, r.log.String(), `cycle="x handles a and publishes b; y handles b and publishes c; z handles c and publishes a"`)
	})
}

func TestEachLoopIsNamedOnceAMinute(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.countDown("x", "a", "a")
		r.countDown("y", "b", "b")
		r.run("a", 1000)
		time.Sleep(59 * time.Second)
		r.run("a", 1000)
		r.run("b", 1000)
		require.Equal(r, []int{1, 1}, []int{r.log.Count("x handles"), r.log.Count("y handles")})
		time.Sleep(time.Second)
		r.run("a", 1000)
		require.Equal(r, 2, r.log.Count("x handles"))
	})
}

func TestALoopIsSeenThroughMiddlewareAndWithOneID(t *testing.T) {
	r := newRig(t, bus.Middleware{Publish: func(_ string, next bus.Handler) bus.Handler { return next }})
	again := r.publisher("a")
	r.subscribe(r.client("x", bus.ClientOptions{}), "a", func(ctx context.Context, e bus.Event[int]) error {
		if e.Payload == 0 {
			return nil
		}
		return again.Publish(ctx, e.Payload-1, bus.WithID(e.ID))
	})
	require.NoError(t, r.Start(r.ctx))
	r.run("a", 200)
	require.Equal(t, 1, r.log.Count(loopWarning))
}

func TestALoopOverTwoBusesIsNamedUnlessOneOfThemDelaysIt(t *testing.T) {
	for delay, warnings := range map[time.Duration]int{0: 1, time.Millisecond: 0} {
		inBubble(t, func(r *rig) {
			other := newRig(r.T)
			require.NoError(r, other.Start(r.ctx))
			ping, pong := r.publisher("ping"), other.publisher("pong")
			r.subscribe(r.client("left", bus.ClientOptions{}), "ping", func(ctx context.Context, e bus.Event[int]) error {
				if e.Payload == 0 {
					return nil
				}
				return pong.Publish(ctx, e.Payload, bus.After(delay))
			})
			other.subscribe(other.client("right", bus.ClientOptions{}), "pong", func(ctx context.Context, e bus.Event[int]) error {
				return ping.Publish(ctx, e.Payload-1)
			})
			r.run("ping", 200)
			time.Sleep(time.Second)
			require.Equal(r, []int{warnings, warnings}, []int{r.log.Count(loopWarning), other.log.Count(loopWarning)}, "delay %v", delay)
		})
	}
}

func TestManyLoopsAtOnceAreSeen(t *testing.T) {
	r := newRig(t)
	r.countDown("x", "a", "a")
	for range 1000 {
		require.NoError(t, r.publisher("a").Publish(r.ctx, 120))
	}
	require.NoError(t, r.Start(r.ctx))
	r.flush()
	require.Equal(t, 1, r.log.Count(loopWarning))
}

func TestALoopThatMultipliesIsNamedLongBeforeItIsDeep(t *testing.T) {
	for _, topics := range [][]string{{"a", "a"}, {"a", "a", "a"}} {
		inBubble(t, func(r *rig) {
			r.countDown("x", "a", topics...)
			r.run("a", 20-3*len(topics))
			require.Equal(r, 1, r.log.Count(`cycle="x handles a and publishes a"`), "times %d", len(topics))
		})
	}
}

func TestChainsThatEndAreLeftInPeace(t *testing.T) {
	chains := map[string]func(*rig){
		"a countdown, again and again": func(r *rig) {
			r.countDown("x", "a", "a")
			for range 100 {
				r.run("a", 90)
			}
		},
		"a countdown with side effects": func(r *rig) {
			r.countDown("x", "a", "aside", "aside", "aside", "a")
			r.countDown("y", "aside", "unheard")
			r.run("a", 30)
		},
		"a wide flow of countdowns": func(r *rig) {
			item := r.publisher("item")
			r.subscribe(r.client("import", bus.ClientOptions{}), "file", func(ctx context.Context, e bus.Event[int]) error {
				for range e.Payload {
					if err := item.Publish(ctx, 20); err != nil {
						return err
					}
				}
				return nil
			})
			r.countDown("x", "item", "item")
			r.run("file", 2000)
		},
		"a long pipeline": func(r *rig) {
			for i := range 150 {
				r.countDown(fmt.Sprint("stage", i), fmt.Sprint(i), fmt.Sprint(i+1))
			}
			r.run("0", 1000)
		},
		"a subscriber to all topics that skips its own": func(r *rig) {
			audited := r.publisher("audited")
			_, err := bus.SubscribeAll(r.ctx, r.client("audit", bus.ClientOptions{}), func(ctx context.Context, e bus.Event[any]) error {
				if e.Topic == "audited" {
					return nil
				}
				return audited.Publish(ctx, 0)
			})
			require.NoError(r, err)
			r.publish("a", 1000)
			r.flush()
		},
		"retries of a handler that passes its event's ID on": func(r *rig) {
			r.countDown("x", "a", "a")
			b, c := r.publisher("b"), r.publisher("c")
			r.subscribe(r.client("y", bus.ClientOptions{}), "a", func(ctx context.Context, e bus.Event[int]) error {
				return b.Publish(ctx, e.Payload, bus.WithID(e.ID))
			})
			r.subscribe(r.client("z", bus.ClientOptions{Retry: bus.Retry{Attempts: 200}}), "b", func(ctx context.Context, e bus.Event[int]) error {
				if err := c.Publish(ctx, 0, bus.WithID(e.ID)); err != nil || e.Payload > 0 {
					return err
				}
				return errBroken
			})
			r.run("a", 20)
		},
	}
	for name, chain := range chains {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(r *rig) {
				chain(r)
				require.Zero(r, r.log.Count(loopWarning))
			})
		})
	}
}

func TestWatchingALoopTakesBoundedMemoryAndHardlyAnAllocation(t *testing.T) {
	const steps = 100_000
	r := newRig(t)
	r.countDown("x", "a", "a")
	require.NoError(t, r.Start(r.ctx))
	before := heap()
	allocations := testing.AllocsPerRun(2, func() { r.run("a", steps) })
	require.Less(t, allocations, 1.2*steps)
	require.Less(t, heap()-before, 3<<20)
}
