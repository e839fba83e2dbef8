package memory_test

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/memory"
)

func TestAFedQueueIsFullAt64MiBAndGetsItsRoomBack(t *testing.T) {
	s := memory.New(memory.Options{Fed: true})
	require.NoError(t, s.Attach(slog.New(slog.DiscardHandler), nil))
	dropped := 0
	q, err := s.Queue(driver.Client{Name: "cache", Workers: 1, MaxBacklog: 1 << 20, PerProcess: true, Dropped: func(n int) { dropped += n }})
	require.NoError(t, err)
	subscription := &driver.Subscription{Topic: "a"}
	require.NoError(t, q.Subscribe(t.Context(), subscription))
	payload := make([]byte, driver.MaxPayload)
	offer := func(n int) {
		for range n {
			s.Offer(&driver.Event{Origin: &driver.Origin{Topic: "a"}, Key: "k", Extra: &driver.Extra{Data: payload}})
		}
	}

	offer(130)
	require.Equal(t, 2, dropped)

	worker := q.Worker()
	for range 10 {
		worker.Next(t.Context())
		require.NoError(t, worker.Settle(t.Context(), driver.Outcome{Action: driver.Ack}))
	}
	worker.Next(t.Context()) // which finishes the tenth
	offer(11)
	require.Equal(t, 3, dropped, "handled events make room")

	require.NoError(t, q.Unsubscribe(t.Context(), subscription))
	require.NoError(t, q.Subscribe(t.Context(), subscription))
	dropped = 0
	offer(127)
	require.Zero(t, dropped, "and so do dropped ones")
}
