package bustest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
)

func TestPublishedLeavesOutTimersThatWereCancelledOrReplaced(t *testing.T) {
	fake, topic, ctx := bustest.New(t), bus.NewTopic[string]("timeout"), t.Context()
	client, err := fake.Bus().NewClient("c", bus.ClientOptions{})
	require.NoError(t, err)
	p, err := bus.NewPublisher(client, topic)
	require.NoError(t, err)
	require.NoError(t, p.Publish(ctx, "cancelled", bus.Timer("a"), bus.After(time.Hour)))
	require.NoError(t, p.Publish(ctx, "replaced", bus.Timer("b"), bus.After(time.Hour)))
	require.NoError(t, p.Publish(ctx, "pending", bus.Timer("b"), bus.After(time.Hour)))
	bustest.FailNextPublish(fake, topic, bus.ErrFull)
	require.NoError(t, p.Cancel(ctx, "a"), "that is no publish")
	require.Equal(t, []string{"pending"}, bustest.Published(fake, topic))
}

func TestDeliverTwiceRepeatsATimer(t *testing.T) {
	fake, topic := bustest.New(t), bus.NewTopic[string]("timeout")
	client, err := fake.Bus().NewClient("c", bus.ClientOptions{})
	require.NoError(t, err)
	var got []string
	_, err = bus.Subscribe(t.Context(), client, topic, func(_ context.Context, e bus.Event[string]) error {
		got = append(got, e.Payload)
		return nil
	})
	require.NoError(t, err)
	require.NoError(t, bustest.DeliverTwice(fake, topic, "later", bus.Timer("a"), bus.After(time.Hour)))
	require.NoError(t, bustest.DeliverTwice(fake, topic, "now", bus.Timer("b")))
	require.NoError(t, fake.Advance(time.Hour))
	require.Equal(t, []string{"now", "now", "later", "later"}, got)
}
