package console_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	otlp "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
)

func TestAProtobufMessageShowsAsProtojson(t *testing.T) {
	topic := bus.NewTopic[*otlp.AnyValue]("values").EncodedWith(
		func(m *otlp.AnyValue) ([]byte, error) { return protojson.MarshalOptions{Multiline: true}.Marshal(m) },
		func([]byte) (*otlp.AnyValue, error) { return nil, errors.New("memory decodes nothing") })
	r := emptyRig(t, bus.Store{}, console.Options{})
	subscribe(r, r.client("mail", bus.ClientOptions{}), topic, func(_ context.Context, e bus.Event[*otlp.AnyValue]) error {
		// Printing a message writes to its private state, which the console must not read meanwhile.
		return bus.Permanent(errors.New(e.Payload.String()))
	})
	require.NoError(t, r.bus.Start(t.Context()))
	require.NoError(t, publisher(r, topic).Publish(t.Context(), &otlp.AnyValue{Value: &otlp.AnyValue_IntValue{IntValue: 93}}))
	r.flush()

	letter := r.letters()[0]
	require.Equal(t, `{"intValue":"93"}`, letter.Payload)
	require.Equal(t, `{"intValue":"93"}`, r.flowOf(letter.Event)[0].Payload)
}

func TestAnOldEventShowsWithTheUpgradesSubscribers(t *testing.T) {
	unused, old := bus.NewTopic[bool]("v1"), bus.NewTopic[int]("v2")
	old = bus.UpgradedFrom(old, unused, func(bool) (int, error) { return 0, nil })
	current := bus.UpgradedFrom(bus.NewTopic[order]("v3"), old, func(int) (order, error) { return order{}, nil })
	r := emptyRig(t, bus.Store{}, console.Options{})
	subscribe(r, r.client("mail", bus.ClientOptions{}), current, func(context.Context, bus.Event[order]) error { return nil })
	require.NoError(t, publisher(r, old).Publish(t.Context(), 93))

	require.Equal(t, []string{"v2 v1 mail:waiting"}, summary(r.search("")))
	require.Equal(t, []string{"v3", "v2"}, r.status("mail").Subscribes, "the graph joins it to the publisher")
	require.NoError(t, r.bus.Start(t.Context()))
}
