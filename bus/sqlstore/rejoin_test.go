package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

// cutOff takes the only connection of a process's pool, until the returned function is called.
func cutOff(t *testing.T, db *sql.DB) (reconnect func()) {
	db.SetMaxOpenConns(1)
	conn, err := db.Conn(t.Context())
	require.NoError(t, err)
	return func() { _ = conn.Close() } // fails if the server has gone
}

func TestClientThatWasForgottenWhileCutOffComesBackWithItsMarks(t *testing.T) {
	t.Parallel()
	location := testenv.PostgresURL(t)
	db, other := testenv.OpenPostgres(t, location), testenv.OpenPostgres(t, location)
	count, operator := counter(t, other), boot(t, other)
	p := boot(t, db).handle("c", tries(1), incrementOnce(db), "a").start()
	p.publish("a", upTo(5)...)
	p.flush()

	reconnect := cutOff(t, db)
	execute(t, other, `DELETE FROM plugbus_leases`) // as a replica does to one that expired
	_, err := operator.Forget(operator.ctx, "c")
	require.NoError(t, err)
	operator.publish("a", "meanwhile")
	reconnect()
	p.flush()
	require.Equal(t, 6, count())
}

func TestUnsubscribeJustBeforeARestartOfTheDatabaseStands(t *testing.T) {
	t.Parallel()
	cluster := testenv.PostgresCluster(t)
	db := testenv.OpenPostgres(t, cluster.URL())
	stays, leaves := boot(t, db), boot(t, testenv.OpenPostgres(t, cluster.URL()))
	got := stays.listen("c", "a")
	stays.start().publish("a", upTo(5)...)
	stays.flush()
	c, err := leaves.NewClient("c", bus.ClientOptions{})
	require.NoError(t, err)
	subscription, err := bus.Subscribe(leaves.ctx, c, topic("a"), got.record)
	require.NoError(t, err)

	reconnect := cutOff(t, db)
	require.NoError(t, subscription.Unsubscribe(leaves.ctx))
	require.NoError(t, cluster.Crash())
	reconnect()
	require.NoError(t, cluster.Start())
	stays.insist("a", "unheard")
	stays.flush()
	require.Equal(t, upTo(5), got.all())
}

func TestPolicyThatARestoreUndoesIsStoredAgain(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) {
		boot(t, db.DB).handle("c", bus.ClientOptions{AtMostOnce: true, MaxBacklog: 5}, (&list{}).record, "a").stop()
		restore := db.Backup()
		p := boot(t, db.DB)
		got := p.listen("c", "a")
		restore()
		p.flush()

		p.insist("a", upTo(20)...)
		p.start().flush()
		require.Equal(t, upTo(20), got.all())
	})
}

func TestAtMostOnceEventIsCountedOnceThroughARestartOfTheDatabase(t *testing.T) {
	t.Parallel()
	cluster := testenv.PostgresCluster(t)
	p := boot(t, testenv.OpenPostgres(t, cluster.URL()))
	proceed, letGo := gate(t)
	var entered atomic.Int64
	for name, outcome := range map[string]error{"succeeds": nil, "fails": errors.New("broken")} {
		p.handle(name, bus.ClientOptions{AtMostOnce: true}, func(context.Context, event) error {
			entered.Add(1)
			<-proceed
			return outcome
		}, "a")
	}
	p.start().publish("a", "x")
	until(t, "both handlers run", func() bool { return entered.Load() == 2 })
	require.NoError(t, cluster.Crash())
	letGo()
	until(t, "the failure is counted", func() bool { return p.logged("event dropped") })
	require.NoError(t, cluster.Start())

	p.flush()
	succeeds, fails := p.stats("succeeds"), p.stats("fails")
	require.Equal(t, []uint64{1, 0, 0, 1}, []uint64{succeeds.Handled, succeeds.Dropped, fails.Handled, fails.Dropped})
}

// When one of its processes is killed, as for lack of memory, PostgreSQL recovers without a restart.
func TestCommitThatCrashRecoveryLosesIsMadeAgain(t *testing.T) {
	t.Parallel()
	db := testenv.OpenPostgres(t, testenv.PostgresCluster(t).URL())
	p, count := boot(t, db), counter(t, db)
	var calls atomic.Int64
	p.handle("c", bus.ClientOptions{}, func(ctx context.Context, _ event) error {
		var pid int
		err := bus.Once(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
			err := tx.QueryRowContext(ctx, `SELECT pg_backend_pid() FROM set_config('synchronous_commit', 'off', true)`).Scan(&pid)
			return errors.Join(err, increment(ctx, tx))
		})
		if err != nil || calls.Add(1) > 1 {
			return err
		}
		backend, err := os.FindProcess(pid)
		assert.NoError(t, errors.Join(err, backend.Kill()))
		assert.Eventually(t, func() bool { return p.logged("keeps trying") || p.logged("failover") }, patience, time.Millisecond)
		return nil
	}, "a").start()
	p.publish("a", "x")
	p.flush()
	require.Equal(t, 1, count())
}

func TestLeaseFromAClockThatRanFastIsReplaced(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := boot(t, db)
		p.listen("c", "a")
		p.start()
		execute(t, db, `UPDATE plugbus_leases SET expires_at = expires_at + 3600000000`)
		until(t, "a crash would no longer hold up the others for an hour", func() bool {
			return time.Until(time.UnixMicro(int64(number(t, db, `SELECT max(expires_at) FROM plugbus_leases`)))) < time.Minute
		})
	})
}

func TestProcessThatPrunesAtOnceKeepsItsLease(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := bootWith(t, db, sqlstore.Options{Retention: time.Millisecond})
		got := p.listen("c", "a")
		p.start()
		for range 2 {
			p.publish("a", upTo(3)...)
			until(t, "all is pruned", func() bool {
				return number(t, db, `SELECT (SELECT count(*) FROM plugbus_outbox) + (SELECT count(*) FROM plugbus_events)`) == 0
			})
			awaitRenewals(t, db, 1)
		}
		require.Equal(t, slices.Concat(upTo(3), upTo(3)), got.all())
		require.False(t, p.logged("failover"))
	})
}
