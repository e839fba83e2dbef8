package natsstore_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func (p *process) setTimers(names ...string) {
	p.Helper()
	for _, name := range names {
		require.NoError(p, p.publisher("a").Publish(p.ctx, note{"k", name}, bus.Timer(name), bus.After(time.Hour)))
	}
}

func (p *process) pendingTimers() (n int) {
	p.Helper()
	all, err := p.Stats(p.ctx)
	require.NoError(p, err)
	for _, s := range all {
		n += s.Timers
	}
	return n
}

func TestTimersFromSQLStoreCanBeCancelledAndFireEvenDaysLate(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db *sql.DB) {
		old := onSQLStore(t, db)
		old.listen("a")
		old.setTimers("cancelled", "overdue")
		old.stop()
		_, err := db.Exec(`UPDATE plugbus_timers SET due = due - 259200000000 WHERE name = $1`, []byte("overdue"))
		require.NoError(t, err)

		moved := processOn(t, natstest.New(t).URL(), db, natsstore.Options{})
		r := moved.listen("a")
		moved.until("the overdue one fires unasked", func() bool { return len(r.texts()) > 0 })
		require.Equal(t, 1, moved.pendingTimers())
		require.NoError(t, moved.publisher("a").Cancel(moved.ctx, "cancelled"))
		require.Zero(t, moved.pendingTimers())
		moved.flush()
		require.Equal(t, []string{"overdue"}, r.texts())
	})
}

func TestATimerThatATransactionHoldsFiresAfterItsRollbackAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	url, db := natstest.New(t).URL(), testenv.Postgres(t)
	first := processOn(t, url, db, natsstore.Options{})
	first.handle(bus.ClientOptions{}, new(recorder).record, "a")
	first.setTimers("held", "other")
	first.stop()
	_, err := db.Exec(`UPDATE plugbus_timers SET due = due - 7200000000`)
	require.NoError(t, err)
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = tx.Exec(`DELETE FROM plugbus_timers WHERE name = 'held'`)
	require.NoError(t, err)

	p := processOn(t, url, db, natsstore.Options{})
	r := p.listen("a")
	p.until("the other fires", func() bool { return len(r.texts()) > 0 })
	require.NoError(t, tx.Rollback())
	p.until("both have fired", func() bool { return len(r.texts()) > 1 })
	require.Equal(t, []string{"other", "held"}, r.texts())
}

func TestStatsKeepTheLatestCountOfTimersWhileTheDatabaseIsDown(t *testing.T) {
	t.Parallel()
	cluster := testenv.PostgresCluster(t)
	p := processOn(t, natstest.New(t).URL(), testenv.OpenPostgres(t, cluster.URL()), natsstore.Options{Partitions: 1})
	p.listen("a")
	p.setTimers("1", "2")
	require.Equal(t, 2, p.pendingTimers())
	require.NoError(t, cluster.Crash())
	require.Equal(t, 2, p.pendingTimers())
	require.NoError(t, cluster.Start())
	p.until("one is cancelled", func() bool { return p.publisher("a").Cancel(p.ctx, "1") == nil })
	p.until("they are counted again", func() bool { return p.pendingTimers() == 1 })
}
