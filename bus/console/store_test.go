package console_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// onDurableStores runs the test on each, with a function that opens the same data again.
func onDurableStores(t *testing.T, test func(t *testing.T, open func() bus.Store)) {
	onDurableStoresWithDB(t, func(t *testing.T, _ *sql.DB, open func() bus.Store) { test(t, open) })
}

func onDurableStoresWithDB(t *testing.T, test func(t *testing.T, db *sql.DB, open func() bus.Store)) {
	t.Parallel()
	for name, database := range map[string]func(testing.TB) *sql.DB{"sqlite": testenv.SQLite, "postgres": testenv.Postgres} {
		t.Run(name, func(t *testing.T) {
			db := database(t)
			test(t, db, func() bus.Store {
				store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
				require.NoError(t, err)
				return store
			})
		})
	}
	t.Run("nats", func(t *testing.T) {
		conn, db := natstest.Connect(t, natstest.New(t).URL()), testenv.SQLite(t)
		test(t, db, func() bus.Store {
			store, err := natsstore.Open(t.Context(), conn, db, natsstore.Options{})
			require.NoError(t, err)
			return store
		})
	})
}

func TestFlowFromBeforeARestartIsFoundAndMended(t *testing.T) {
	onDurableStores(t, func(t *testing.T, open func() bus.Store) {
		r := newRigOn(t, open(), console.Options{})
		r.broken.Store(true)
		r.place(order{ID: "93"})
		assert.Equal(t, []string{"order-shipped mugshop/93 mail:dead", "order-placed mugshop/93 shipping:handled"}, summary(r.search("93")))
		require.NoError(t, r.bus.Stop(t.Context()))

		r = newRigOn(t, open(), console.Options{AllowChanges: true})
		found := r.search("93")
		require.Equal(t, []string{"order-shipped mugshop/93 mail:dead", "order-placed mugshop/93 shipping:handled"}, summary(found))
		flow := r.flowOf(found[1].Event)
		require.Len(t, flow, 2)
		assert.JSONEq(t, `{"id":"93","note":""}`, flow[0].Payload)
		assert.Equal(t, "smtp is down: mugshop/93", flow[1].Deliveries[0].Attempts[0].Error)

		assert.Equal(t, 1, r.post("redrive", `{"client":"mail","ids":["`+r.letters()[0].ID+`"]}`))
		r.flush()
		assert.Equal(t, []string{"order-shipped mugshop/93 mail:handled"}, summary(r.search("shipped")))
	})
}

func TestBacklogOfAPausedOrRemovedModuleShows(t *testing.T) {
	onDurableStores(t, func(t *testing.T, open func() bus.Store) {
		r := newRigOn(t, open(), console.Options{AllowChanges: true})
		r.post("pause", `{"client":"shipping"}`)
		require.NoError(t, r.placed.Publish(t.Context(), order{ID: "93"}))
		require.Eventually(t, func() bool { return r.status("shipping").Backlog == 1 }, time.Minute, 10*time.Millisecond)
		assert.Equal(t, []string{"order-placed mugshop/93 shipping:waiting"}, summary(r.search("93")))
		require.NoError(t, r.bus.Stop(t.Context()))

		r = emptyRig(t, open(), console.Options{})
		require.NoError(t, r.bus.Start(t.Context()))
		shipping := r.status("shipping")
		assert.Contains(t, shipping.Problems, consoleapi.Orphaned)
		assert.Equal(t, []string{"order-placed"}, shipping.Orphaned)
		assert.Equal(t, 1, shipping.Backlog)
		assert.Equal(t, []string{"order-placed mugshop/93 shipping:waiting"}, summary(r.search("93")))
	})
}
