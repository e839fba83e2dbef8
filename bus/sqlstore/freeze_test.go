package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

// idleLocks counts the bus's locks whose holders wait for their client, and so would keep them if that froze.
const idleLocks = `SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
	WHERE locktype = 'advisory' AND classid = 1886156135 AND granted AND datname = current_database() AND state = 'idle in transaction'`

func TestRunningProcessHoldsNoSharedLockBetweenStatements(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			url := testenv.PostgresURL(t)
			db, observer := watch(t, "pgx", url+"&default_query_exec_mode="+mode), testenv.OpenPostgres(t, url)
			db.SetMaxIdleConns(10)
			p := bootWith(t, db.DB, sqlstore.Options{Retention: time.Nanosecond})
			next, got := p.publisher("b"), p.listen("listener", "b")
			p.handle("c", tries(2), func(ctx context.Context, e event) error {
				if e.Attempt == 1 {
					return errors.New("broken")
				}
				return next.Publish(ctx, e.Payload)
			}, "a").start()
			until(t, "all is claimed", func() bool { return number(t, observer, `SELECT count(*) FROM plugbus_members WHERE parts = -1`) == 2 })

			var holding list
			db.answered.Store(new(func(statement string) {
				var locks int
				if assert.NoError(t, observer.QueryRow(idleLocks).Scan(&locks)) && locks > 0 {
					holding.add(statement)
				}
			}))
			p.publish("a", "plain")
			require.NoError(t, p.publisher("a").Publish(p.ctx, note{"k", "keyed"}, bus.IdempotencyKey("i")))
			require.NoError(t, p.publisher("a").Publish(p.ctx, note{"k", "delayed"}, bus.After(time.Millisecond)))
			until(t, "all arrive", func() bool { return len(got.all()) == 3 })
			until(t, "all are pruned", func() bool { return number(t, observer, `SELECT count(*) FROM plugbus_events`) == 0 })
			awaitRenewals(t, observer, 1)
			db.answered.Store(nil)
			require.Empty(t, holding.all())
		})
	}
}

// freezeAfter stops the pool's first caller of such a statement, until thaw is called.
func freezeAfter(t *testing.T, db *watched, part string) (frozen <-chan struct{}, thaw func()) {
	reached := make(chan struct{})
	proceed, thaw := gate(t)
	freeze := sync.OnceFunc(func() {
		close(reached)
		<-proceed
	})
	db.answered.Store(new(func(statement string) {
		if strings.Contains(statement, part) {
			freeze()
		}
	}))
	return reached, thaw
}

// requireSoon fails if the database has let a transaction wait for its client for half a lease.
func requireSoon(t *testing.T, observer *sql.DB, what string, holds func() bool) {
	until(t, what, func() bool {
		require.Zero(t, number(t, observer, `SELECT count(*) FROM pg_stat_activity
			WHERE datname = current_database() AND state = 'idle in transaction' AND state_change < now() - interval '5s'`))
		return holds()
	})
}

func TestProcessThatFreezesInSubscribeStallsOthersBriefly(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresURL(t)
	db, other := testenv.OpenPostgres(t, url), watch(t, "pgx", url)
	p, starting := boot(t, db), boot(t, other.DB)
	got := p.listen("c", "a")
	p.start()

	late, err := starting.NewClient("late", bus.ClientOptions{})
	require.NoError(t, err)
	frozen, thaw := freezeAfter(t, other, "plugbus_subscriptions (client, topic)")
	subscribed := make(chan error, 1)
	go func() {
		_, err := bus.Subscribe(starting.ctx, late, topic("b"), new(list).record)
		subscribed <- err
	}()
	receive(t, frozen)
	p.publish("a", "x")
	requireSoon(t, db, "the event arrives", func() bool { return len(got.all()) == 1 })
	thaw()
	require.NoError(t, receive(t, subscribed))
}

func TestReplayThatWaitsForAFrozenProcessLetsOthersDeliver(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresURL(t)
	db, other := testenv.OpenPostgres(t, url), watch(t, "pgx", url)
	p, victim := boot(t, db), boot(t, other.DB)
	got, replayed := p.listen("c", "a"), victim.listen("frozen", "b")
	p.start()
	victim.start()
	frozen, thaw := freezeAfter(t, other, "plugbus_queue WHERE revision")
	p.publish("b", "x")
	receive(t, frozen)

	done := make(chan error, 1)
	go func() { done <- p.Replay(p.ctx, "frozen", time.Time{}) }()
	until(t, "the replay waits", func() bool {
		return number(t, db, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) > 0
	})
	p.publish("a", "x")
	requireSoon(t, db, "the event arrives", func() bool { return len(got.all()) == 1 })
	thaw()
	require.NoError(t, receive(t, done))
	until(t, "the replay arrives", func() bool { return len(replayed.all()) == 2 })
}

func TestLeaseIsRenewedWhileAFrozenProcessHasTheClaims(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db)
	got := p.listen("c", "a")
	p.start().publish("a", "before")
	p.flush()
	frozen := begin(t, db, `SELECT pg_advisory_xact_lock(1886156135, 3)`)
	execute(t, db, `INSERT INTO plugbus_leases (id, expires_at) VALUES (1, 0)`) // its deletion needs that lock
	for range 3 {
		expiry := number(t, db, `SELECT max(expires_at) FROM plugbus_leases`)
		until(t, "the lease is renewed", func() bool { return number(t, db, `SELECT max(expires_at) FROM plugbus_leases`) > expiry })
	}
	p.publish("a", "during")
	until(t, "the event arrives", func() bool { return len(got.all()) == 2 })
	require.NoError(t, frozen.Commit())
	until(t, "the expired lease is gone", func() bool { return number(t, db, `SELECT count(*) FROM plugbus_leases`) == 1 })
}
