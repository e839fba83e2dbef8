package natsstore_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	otlp "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestACloudEventsDataIsInItsTopicsEncoding(t *testing.T) {
	t.Parallel()
	topic := bus.NewTopic[*otlp.AnyValue]("values").EncodedWith(
		func(m *otlp.AnyValue) ([]byte, error) { return protojson.MarshalOptions{Multiline: true}.Marshal(m) },
		func(data []byte) (*otlp.AnyValue, error) {
			m := new(otlp.AnyValue)
			return m, protojson.Unmarshal(data, m)
		})
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	client, err := p.NewClient("source", bus.ClientOptions{})
	require.NoError(t, err)
	publisher, err := bus.NewPublisher(client, topic)
	require.NoError(t, err)
	require.NoError(t, publisher.Publish(p.ctx, &otlp.AnyValue{Value: &otlp.AnyValue_IntValue{IntValue: 93}}))

	js, err := p.conn.JetStream()
	require.NoError(t, err)
	foreign, err := js.SubscribeSync("plugbus.event.values.*")
	require.NoError(t, err)
	m, err := foreign.NextMsgWithContext(p.ctx)
	require.NoError(t, err)
	require.Equal(t, `{"intValue":"93"}`, string(m.Data))
}
