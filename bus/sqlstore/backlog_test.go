package sqlstore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

func TestPublisherStopsWaitingForAClientThatIsForgotten(t *testing.T) {
	t.Parallel()
	s := withEvents(t, 1, 1)
	s.setClients(map[int64]*record{1: {id: 1, name: "c", maxBacklog: 1, subscriptions: map[string]int64{"a": 1}}})
	s.clients[1].account.Queued = 1
	full, err := s.topics.Get("a").Check(false)
	require.ErrorIs(t, err, driver.ErrFull)
	freed := full.Freed.Next()

	s.setClients(nil)
	require.True(t, notify.Wait(t.Context(), freed, 0))
}
