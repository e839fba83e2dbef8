package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// keyed checks that each key's events come once, in order, and one at a time.
type keyed struct {
	t    *testing.T
	keys map[string]*keyState
}

type keyState struct {
	list
	running atomic.Bool
	sent    int
}

func newKeyed(t *testing.T, n int) *keyed {
	k := &keyed{t, map[string]*keyState{}}
	for _, key := range upTo(n) {
		k.keys[key] = &keyState{}
	}
	return k
}

func (k *keyed) record(ctx context.Context, e event) error {
	state := k.keys[e.Key]
	assert.False(k.t, state.running.Swap(true), "two handlers have key %s", e.Key)
	defer state.running.Store(false)
	return state.record(ctx, e)
}

// round publishes one more event for each key on each topic.
func (k *keyed) round(p *process, topics ...string) {
	for key, state := range k.keys {
		for _, name := range topics {
			state.sent++
			require.NoError(k.t, p.publisher(name).Publish(p.ctx, note{key, upTo(state.sent)[state.sent-1]}))
		}
	}
}

func (k *keyed) check() {
	for key, state := range k.keys {
		require.Equal(k.t, upTo(state.sent), state.all(), "key %s", key)
	}
}

func TestReplicasShareKeysInOrderAsTheyComeAndGo(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		k := newKeyed(t, 32)
		join := func() *process { return boot(t, db).handle("c", bus.ClientOptions{Workers: 2}, k.record, "a").start() }
		first := join()
		k.round(first, "a")
		second, third := join(), join()
		until(t, "each replica has had events", func() bool {
			k.round(first, "a")
			return first.stats("c").Handled > 0 && second.stats("c").Handled > 0 && third.stats("c").Handled > 0
		})
		first.stop()
		k.round(second, "a")
		second.flush()
		k.check()
	})
}

func TestNewReplicaGetsKeysThatAreNeverIdle(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		const keys = 8
		join := func() *process {
			p := boot(t, db)
			again := p.publisher("a")
			return p.handle("c", bus.ClientOptions{Workers: keys}, func(ctx context.Context, e event) error {
				time.Sleep(50 * time.Millisecond) // the work
				return again.Publish(ctx, e.Payload)
			}, "a").start()
		}
		first := join()
		for _, key := range upTo(keys) {
			require.NoError(t, first.publisher("a").Publish(first.ctx, note{Key: key}))
		}
		until(t, "all keys run", func() bool { return first.stats("c").Running == keys })
		second := join()
		until(t, "the newcomer has work", func() bool { return second.stats("c").Handled > 0 })
	})
}

func TestReplicaThatStartsDuringAnEventLeavesItAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		var calls list
		proceed, open := gate(t)
		slow := func(ctx context.Context, e event) error {
			defer func() { <-proceed }()
			return calls.record(ctx, e)
		}
		// With every partition under way, the newcomer's share can only come from running events.
		const keys = 400
		options := bus.ClientOptions{Workers: keys}
		first := boot(t, db).handle("c", options, slow, "a").start()
		require.NoError(t, bus.Transact(first.ctx, db, func(ctx context.Context, _ *sql.Tx) (err error) {
			for _, key := range upTo(keys) {
				err = errors.Join(err, first.publisher("a").Publish(ctx, note{key, key}))
			}
			return err
		}))
		until(t, "all run", func() bool { return len(calls.all()) == keys })

		second := boot(t, db).handle("c", options, slow, "a").start()
		awaitRenewals(t, db, 3)
		open()
		second.flush()
		require.ElementsMatch(t, upTo(keys), calls.all())
	})
}

// awaitRenewals waits until every process has looked at the claims n times.
func awaitRenewals(t *testing.T, db *sql.DB, n int) {
	for range n {
		newest := number(t, db, `SELECT max(expires_at) FROM plugbus_leases`)
		until(t, "leases are renewed", func() bool { return number(t, db, `SELECT min(expires_at) FROM plugbus_leases`) > newest })
	}
}

func TestReplicaThatPausedPastItsLeaseCannotCommit(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresURL(t)
	db, starved := testenv.OpenPostgres(t, url), testenv.OpenPostgres(t, url)
	starved.SetMaxOpenConns(1) // while its handler has the connection, it cannot renew
	count := counter(t, db)
	entered, late := make(chan struct{}), make(chan error, 1)
	proceed, open := gate(t)
	first := boot(t, starved).handle("c", tries(1), func(ctx context.Context, _ event) error {
		err := bus.Transact(ctx, starved, func(ctx context.Context, tx *sql.Tx) error {
			close(entered)
			<-proceed
			return increment(ctx, tx)
		})
		late <- err
		return err
	}, "a").start()
	first.publish("a", "x")
	receive(t, entered)
	execute(t, db, `UPDATE plugbus_leases SET expires_at = 0`)

	second := boot(t, db).handle("c", tries(1), func(ctx context.Context, _ event) error { return bus.Transact(ctx, db, increment) }, "a").start()
	second.flush()
	open()
	require.ErrorContains(t, receive(t, late), "may have passed to another")
	first.flush()
	require.Equal(t, 1, count())
	require.Zero(t, second.stats("c").Dead)
}

func TestFrozenReplicasOnceDoesNotHoldUpItsSuccessor(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresURL(t)
	db, starved := testenv.OpenPostgres(t, url), testenv.OpenPostgres(t, url)
	starved.SetMaxOpenConns(1)
	count := counter(t, db)
	entered, late := make(chan struct{}), make(chan error, 1)
	proceed, open := gate(t)
	first := boot(t, starved).handle("c", tries(1), func(ctx context.Context, _ event) error {
		err := bus.Once(ctx, starved, func(ctx context.Context, tx *sql.Tx) error {
			err := increment(ctx, tx)
			close(entered)
			<-proceed // with the locks of the mark and of the counter
			return err
		})
		late <- err
		return err
	}, "a").start()
	first.publish("a", "x")
	receive(t, entered)
	const takeover = "15000000"
	require.Zero(t, number(t, db, `SELECT count(*) FROM plugbus_leases WHERE expires_at > extract(epoch FROM now()) * 1000000 + `+takeover))
	execute(t, db, `UPDATE plugbus_leases SET expires_at = 0`)

	second := boot(t, db).handle("c", tries(1), incrementOnce(db), "a").start()
	second.flush()
	open()
	require.Error(t, receive(t, late))
	require.Equal(t, 1, count())
	require.Zero(t, second.stats("c").Dead)
}

func TestLostClaimReleasesNothingAndCostsNoAttempt(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p, count := boot(t, db), counter(t, db)
		next, got := p.publisher("b"), p.listen("listener", "b")
		var calls atomic.Int64
		p.handle("c", tries(1), func(ctx context.Context, e event) error {
			call := calls.Add(1)
			if call <= 2 {
				_, err := db.Exec(`DELETE FROM plugbus_leases`) // as a replica does to one that expired
				assert.NoError(t, err)
			}
			if call == 1 {
				return next.Publish(ctx, e.Payload)
			}
			return errors.Join(bus.Once(ctx, db, increment), next.Publish(ctx, e.Payload))
		}, "a").start()
		p.publish("a", "x")
		p.flush()
		require.GreaterOrEqual(t, calls.Load(), int64(3)) // more are refused, until the process takes a new lease
		require.Equal(t, []int{1, 1, 0}, []int{count(), len(got.all()), p.stats("c").Dead})
	})
}

func TestRollingDeploySkipsAndRemovesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		k := newKeyed(t, 8)
		only := func(topics ...string) *process {
			return boot(t, db).handle("c", bus.ClientOptions{}, k.record, topics...).start()
		}
		old := only("kept", "removed")
		k.round(old, "kept")
		old.flush()

		upgraded := only("kept", "added")
		k.round(old, "kept", "added", "kept", "removed", "kept")
		upgraded.flush()
		k.check()

		old.stop()
		restarted := only("kept", "removed")
		require.Empty(t, restarted.stats("c").Orphaned)
		lost, err := restarted.Forget(restarted.ctx, "c")
		require.NoError(t, err)
		require.Zero(t, lost)
		k.round(restarted, "added")
		upgraded.flush()
		k.check()
	})
}

func TestPauseAndRedriveReachOtherProcesses(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		var got list
		worker := boot(t, db).handle("c", tries(1), func(ctx context.Context, e event) error {
			if _ = got.record(ctx, e); len(got.all()) == 1 {
				return errors.New("broken")
			}
			return nil
		}, "a").start()
		operator := boot(t, db)
		operator.publish("a", "1")
		worker.flush()
		require.NoError(t, operator.Pause(operator.ctx, "c"))
		operator.publish("a", "2")
		n, err := operator.RedriveAll(operator.ctx, "c")
		require.NoError(t, err)
		require.Equal(t, 1, n)
		awaitRenewals(t, db, 1)
		require.Equal(t, []string{"1"}, got.all())
		require.NoError(t, operator.Resume(operator.ctx, "c"))
		worker.flush()
		require.Equal(t, []string{"1", "1", "2"}, got.all())
	})
}

func TestAtMostOnceIsNotRepeatedAfterAnInterruptedAttempt(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		options, entered := bus.ClientOptions{AtMostOnce: true}, make(chan struct{})
		proceed, open := gate(t)
		first := boot(t, db).handle("c", options, func(context.Context, event) error {
			close(entered)
			<-proceed
			return nil
		}, "a").start()
		first.publish("a", "interrupted", "waiting")
		receive(t, entered)
		first.abandon()

		var got list
		second := boot(t, db).handle("c", options, got.record, "a").start()
		second.flush()
		open()
		require.Equal(t, []string{"waiting"}, got.all())
		require.EqualValues(t, 1, second.stats("c").Dropped)
	})
}
