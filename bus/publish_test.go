package bus_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func TestAnEventPastALimitIsRefusedWithTheCause(t *testing.T) {
	r := newRig(t)
	p, err := bus.NewPublisher(r.producer, bus.NewTopic[string]("a").KeyedBy(func(s string) string { return s }))
	require.NoError(t, err)
	var many []bus.PublishOption
	for i := range 65 {
		many = append(many, bus.WithHeader(strconv.Itoa(i), ""))
	}
	long := strings.Repeat("x", 1025)
	for want, err := range map[string]error{
		"its key has 1025 bytes":             p.Publish(r.ctx, long),
		"its idempotency key has 1025 bytes": p.Publish(r.ctx, "", bus.IdempotencyKey(long)),
		`"a b" is not a valid header name`:   p.Publish(r.ctx, "", bus.WithHeader("a b", "")),
		`header "h" is not UTF-8`:            p.Publish(r.ctx, "", bus.WithHeader("h", "\xff")),
		"over the limit of 64":               p.Publish(r.ctx, "", many...),
		"16 KiB together":                    p.Publish(r.ctx, "", bus.WithHeader("h", strings.Repeat(long, 16))),
	} {
		require.ErrorContains(t, err, want)
	}
}

func TestMiddlewareWrapsInOrderAndCanAddHeadersOrRefuse(t *testing.T) {
	var trail []string
	step := func(name string) func(string, bus.Handler) bus.Handler {
		return func(client string, next bus.Handler) bus.Handler {
			return func(ctx context.Context, e bus.Event[any]) error {
				if e.Payload == 13 {
					return errBroken
				}
				return next(ctx, e.WithHeader("via", e.Header("via")+" "+name+"@"+client))
			}
		}
	}
	r := newRig(t, bus.Middleware{Publish: step("p1"), Handle: step("h1")}, bus.Middleware{Publish: step("p2")}, bus.Middleware{Handle: step("h2")})
	c := r.client("c", bus.ClientOptions{})
	r.subscribe(c, "a", func(_ context.Context, e bus.Event[int]) error {
		trail = append(trail, e.Header("via"))
		return nil
	})
	require.NoError(t, r.Start(r.ctx))
	p := r.publisher("a")
	require.ErrorIs(t, p.Publish(r.ctx, 13), errBroken)
	for range 2 {
		require.NoError(t, p.Publish(r.ctx, 1, bus.WithHeader("via", "caller"), bus.IdempotencyKey("k")))
	}
	r.flush()
	require.Equal(t, []string{"caller p1@producer p2@producer h1@c h2@c"}, trail)
}

func TestMiddlewareCannotChangeAPayloadsType(t *testing.T) {
	r := newRig(t, bus.Middleware{Publish: func(_ string, next bus.Handler) bus.Handler {
		return func(ctx context.Context, e bus.Event[any]) error {
			e.Payload = "text"
			return next(ctx, e)
		}
	}})
	require.ErrorContains(t, r.publisher("a").Publish(r.ctx, 1), "it must stay int")
}

func TestAHandlersGoroutinesMayPublishWhileItReturns(t *testing.T) {
	const events, each = 200, 10
	r := newRig(t)
	p := r.publisher("b")
	var group sync.WaitGroup
	r.subscribe(r.client("c", bus.ClientOptions{}), "a", func(ctx context.Context, e bus.Event[int]) error {
		group.Go(func() {
			for i := range each {
				assert.NoError(t, p.Publish(ctx, e.Payload*each+i))
			}
		})
		return nil
	})
	var seen []int
	r.subscribe(r.client("listener", bus.ClientOptions{}), "b", collect(&seen))
	require.NoError(t, r.Start(r.ctx))
	r.publish("a", events)
	r.flush()
	group.Wait()
	r.flush()
	require.Len(t, seen, events*each)
	next := map[int]int{}
	for _, n := range seen {
		require.Equal(t, next[n/each], n%each, "one goroutine's events stay in order")
		next[n/each]++
	}
}

func TestAHandlerPublishesOnAnotherBusOnlyIfItSucceeds(t *testing.T) {
	inBubble(t, func(r *rig) {
		other := newRig(r.T)
		var seen []int
		other.subscribe(other.client("listener", bus.ClientOptions{}), "b", collect(&seen))
		require.NoError(r, other.Start(r.ctx))
		p := other.publisher("b")
		r.subscribe(r.client("bridge", bus.ClientOptions{}), "a", func(ctx context.Context, e bus.Event[int]) error {
			if err := p.Publish(ctx, e.Attempt); err != nil || e.Attempt == 2 {
				return err
			}
			return errBroken
		})
		r.publish("a", 1)
		r.flush()
		other.flush()
		require.Equal(r, []int{2}, seen)
	})
}

func TestMiddlewareCanSetTheCauseOrTheFlow(t *testing.T) {
	type ancestry struct{ cause, flow bus.ID }
	own, other := bus.ID{1}, bus.ID{2}
	want := []ancestry{{flow: own}, {flow: other}, {cause: other, flow: own}}
	r := newRig(t, bus.Middleware{Publish: func(_ string, next bus.Handler) bus.Handler {
		return func(ctx context.Context, e bus.Event[any]) error {
			set := want[e.Payload.(int)]
			e.ID, e.Cause, e.Flow = own, set.cause, set.flow
			return next(ctx, e)
		}
	}})
	var got []ancestry
	r.subscribe(r.client("reader", bus.ClientOptions{}), "a", func(_ context.Context, e bus.Event[int]) error {
		got = append(got, ancestry{e.Cause, e.Flow})
		return nil
	})
	r.publish("a", len(want))
	require.NoError(t, r.Start(r.ctx))
	r.flush()
	require.Equal(t, want, got)
}
