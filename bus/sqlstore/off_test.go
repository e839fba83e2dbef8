package sqlstore_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestReplicaThatWasCutOffMissesNothingAlthoughAnotherSwitchedItsModuleOff(t *testing.T) {
	t.Parallel()
	location := testenv.PostgresURL(t)
	db, other := testenv.OpenPostgres(t, location), testenv.OpenPostgres(t, location)
	on, off := boot(t, db), boot(t, other)
	got := on.listen("c", "a")
	on.start().publish("a", "before")
	on.flush()

	reconnect := cutOff(t, db)
	until(t, "the replica has no other connection", func() bool { return db.Stats().OpenConnections == 1 })
	execute(t, other, `DELETE FROM plugbus_leases`) // as a replica does to one that expired
	require.NoError(t, off.RegisterOff(bus.NewManifest("c", bus.Subscribes(topic("a"), (*list).record))))
	require.True(t, off.start().stats("c").Off)
	off.publish("a", "meanwhile")
	require.Zero(t, off.stats("c").Backlog)

	reconnect()
	until(t, "the module is on", func() bool { return !off.stats("c").Off })
	off.publish("a", "after")
	on.flush()
	require.Equal(t, []string{"before", "meanwhile", "after"}, got.all())
}
