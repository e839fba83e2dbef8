package natsstore_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestReadyWhileTheOutboxCanBridgeAnOutage(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 2})
	p.start()
	p.disconnect()
	p.until("it is ready", func() bool { return p.Ready(p.ctx) == nil })

	require.NoError(t, p.db.Close())
	require.ErrorContains(t, p.Ready(p.ctx), "database is closed")
	p.conn.Close()
	require.ErrorContains(t, p.Ready(p.ctx), "closed for good")
}
