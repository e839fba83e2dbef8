package bustest_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	otlp "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
)

func TestDeliverOfAnOldTopicReachesTheUpgradesSubscribers(t *testing.T) {
	// With one type and nearly one name, the old topic could be taken for a misspelling.
	doubled := bus.UpgradedFrom(bus.NewTopic[int]("numbers2"), numbers, func(n int) (int, error) {
		if n < 0 {
			return 0, errBoom
		}
		return 2 * n, nil
	})
	fake := bustest.New(t)
	got := collect(t, fake, doubled)
	require.NoError(t, bustest.Deliver(fake, numbers, 21))
	require.ErrorIs(t, bustest.Deliver(fake, numbers, -1), errBoom)
	require.Equal(t, []int{42}, *got)
}

func TestPublishedConvertsOlderVersions(t *testing.T) {
	halves := bus.UpgradedFrom(bus.NewTopic[float64]("halves"), numbers, func(n int) (float64, error) { return float64(n) / 2, nil })
	fake := bustest.New(t)
	client := newClient(t, fake, "c", bus.ClientOptions{})
	require.NoError(t, publisherOf(t, client, numbers).Publish(t.Context(), 1))
	require.Equal(t, []float64{0.5}, bustest.Published(fake, halves), "although the bus has not met the upgrade")

	require.NoError(t, publisherOf(t, client, halves).Publish(t.Context(), 7))
	require.NoError(t, publisherOf(t, client, numbers).Publish(t.Context(), 3))
	require.Equal(t, []float64{0.5, 7, 1.5}, bustest.Published(fake, halves))
	require.Equal(t, []int{1, 3}, bustest.Published(fake, numbers))
}

func TestAOneofTravelsOnlyWithAnEncoding(t *testing.T) {
	plain := bus.NewTopic[*otlp.AnyValue]("values")
	encoded := plain.EncodedWith(
		func(m *otlp.AnyValue) ([]byte, error) { return protojson.Marshal(m) },
		func(data []byte) (*otlp.AnyValue, error) {
			m := new(otlp.AnyValue)
			return m, protojson.Unmarshal(data, m)
		})
	message := &otlp.AnyValue{Value: &otlp.AnyValue_IntValue{IntValue: 1<<62 + 1}}
	require.ErrorContains(t, bustest.Deliver(bustest.New(t), plain, message), "give the topic protojson with EncodedWith")

	output := failureOf(t, func(t testing.TB) {
		fake := bustest.New(t)
		require.NoError(t, publisherOf(t, newClient(t, fake, "c", bus.ClientOptions{}), encoded).Publish(t.Context(), message))
		require.Equal(t, message.GetIntValue(), bustest.Published(fake, encoded)[0].GetIntValue())
		bustest.Published(fake, plain)
	})
	require.Equal(t, `bustest: topic "values" has EncodedWith in only one of "c" and the test; share one Topic value`+"\n", output, "and no warning")
}
