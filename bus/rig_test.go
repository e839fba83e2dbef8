package bus_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

var errBroken = errors.New("broken on purpose")

// rig is a bus in memory whose topics carry numbers.
type rig struct {
	*testing.T
	*bus.Bus
	ctx context.Context
	log testenv.Log

	producer *bus.Client
}

func newRig(t *testing.T, middleware ...bus.Middleware) *rig {
	r := &rig{T: t, ctx: context.Background()}
	var err error
	r.Bus, err = bus.New(bus.Options{Logger: slog.New(slog.NewTextHandler(&r.log, nil)), Middleware: middleware})
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.Stop(t.Context()) }) // that context has ended, so stuck handlers are not waited for
	r.producer = r.client("producer", bus.ClientOptions{})
	return r
}

// inBubble runs a test on a started bus, under a clock that jumps when all goroutines wait.
func inBubble(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		require.NoError(t, r.Start(r.ctx))
		test(r)
	})
}

func (r *rig) client(name string, options bus.ClientOptions) *bus.Client {
	r.Helper()
	c, err := r.NewClient(name, options)
	require.NoError(r, err)
	return c
}

type handler = func(context.Context, bus.Event[int]) error

func (r *rig) subscribe(c *bus.Client, topic string, h handler) *bus.Subscription {
	r.Helper()
	s, err := bus.Subscribe(r.ctx, c, bus.NewTopic[int](topic), h)
	require.NoError(r, err)
	return s
}

func (r *rig) publisher(topic string) *bus.Publisher[int] {
	r.Helper()
	p, err := bus.NewPublisher(r.producer, bus.NewTopic[int](topic))
	require.NoError(r, err)
	return p
}

// publish sends the numbers from 0 to n-1.
func (r *rig) publish(topic string, n int) {
	r.Helper()
	p := r.publisher(topic)
	for i := range n {
		if err := p.Publish(r.ctx, i); err != nil {
			r.Fatalf("publishing %d: %v", i, err)
		}
	}
}

func (r *rig) flush() {
	r.Helper()
	require.NoError(r, r.Flush(r.ctx))
}

func (r *rig) stats(client string) bus.Stats {
	r.Helper()
	all, err := r.Stats(r.ctx)
	require.NoError(r, err)
	for _, s := range all {
		if s.Client == client {
			return s
		}
	}
	r.Fatalf("no stats for %q", client)
	return bus.Stats{}
}

// collect is a handler for one worker; read the slice after Flush.
func collect(into *[]int) handler {
	return func(_ context.Context, e bus.Event[int]) error {
		*into = append(*into, e.Payload)
		return nil
	}
}

// waitFor is a handler that returns for each value from the channel, and once it is closed.
func waitFor(c <-chan struct{}) handler {
	return func(ctx context.Context, _ bus.Event[int]) error {
		select {
		case <-c:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
