package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

func afterEachRestore(t *testing.T, test func(*testing.T, testenv.Restorable)) {
	t.Parallel()
	for name, empty := range testenv.Restorables() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, empty(t))
		})
	}
}

// insist publishes the texts through the errors that follow a failover.
func (p *process) insist(name string, texts ...string) {
	p.Helper()
	for _, text := range texts {
		until(p.T, "publishing works", func() bool {
			return p.publisher(name).Publish(p.ctx, note{"k", text}, bus.IdempotencyKey(text)) == nil
		})
	}
}

func prefixed(prefix string, n int) (texts []string) {
	for _, text := range upTo(n) {
		texts = append(texts, prefix+text)
	}
	return texts
}

// holdAt returns a handler that stops at the event with that text until it is let go, and otherwise records.
func holdAt(t *testing.T, text string, got *list) (h handler, entered <-chan struct{}, letGo func()) {
	reached, reach := gate(t)
	proceed, letGo := gate(t)
	return func(ctx context.Context, e event) error {
		if e.Payload.Text == text {
			reach()
			<-proceed
		}
		return got.record(ctx, e)
	}, reached, letGo
}

func TestIdleProcessSkipsNothingAfterARestore(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) {
		p := boot(t, db.DB)
		got := p.listen("c", "a")
		p.start()
		restore := db.Backup()
		p.insist("a", prefixed("lost", 5)...)
		p.flush()
		restore()

		p.insist("a", upTo(8)...)
		p.flush()
		require.Equal(t, slices.Concat(prefixed("lost", 5), upTo(8)), got.all())
		require.True(t, p.logged("failover"))
	})
}

func TestBacklogFromBeforeARestoreDeletesNoNewEvent(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) {
		var got list
		h, entered, letGo := holdAt(t, "lost0", &got)
		p := boot(t, db.DB).handle("c", tries(1), h, "a").start()
		restore := db.Backup()
		p.insist("a", prefixed("lost", 20)...)
		receive(t, entered)
		restore()

		p.insist("a", upTo(30)...)
		letGo()
		p.flush()
		all := got.all()
		require.Equal(t, upTo(30), all[max(0, len(all)-30):])
		require.Zero(t, p.stats("c").Dead)
	})
}

func TestWorkThatARestoreUndoesIsDoneAgainInOrder(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) {
		execute(t, db.DB, `CREATE TABLE ledger (entries TEXT)`, `INSERT INTO ledger VALUES ('')`)
		h, entered, letGo := holdAt(t, "2", &list{})
		p := boot(t, db.DB).handle("c", tries(1), func(ctx context.Context, e event) error {
			err := bus.Once(ctx, db.DB, func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, `UPDATE ledger SET entries = entries || $1`, e.Payload.Text)
				return err
			})
			return errors.Join(err, h(ctx, e))
		}, "a")
		p.publish("a", upTo(5)...)
		restore := db.Backup()
		p.start()
		receive(t, entered) // its work is committed, and not yet acknowledged
		restore()
		letGo()

		p.flush()
		var entries string
		require.NoError(t, db.QueryRow(`SELECT entries FROM ledger`).Scan(&entries))
		require.Equal(t, "01234", entries)
	})
}

// The event gets the seq and has the time that it had before, so nothing but the new lease tells a poll that it is new.
func TestEventThatIsReleasedAgainAfterARestoreWakesItsSubscriber(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) {
		p := boot(t, db.DB)
		got := p.listen("c", "a")
		p.start()
		require.NoError(t, p.publisher("a").Publish(p.ctx, note{"k", "x"}, bus.After(time.Hour)))
		restore := db.Backup()
		const makeDue = `UPDATE plugbus_outbox SET due = 1`
		execute(t, db.DB, makeDue)
		p.flush()
		restore()
		until(t, "it has a new lease", func() bool { return p.logged("lost its lease") })
		time.Sleep(time.Second) // no call tells when it has read its empty queue

		execute(t, db.DB, makeDue)
		p.flush()
		require.Equal(t, []string{"x", "x"}, got.all())
	})
}

// Nothing but the commit of Once lies between the backup and the restore.
func TestRestoreThatUndoesOnlyAHandlersCommitIsNoticed(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) {
		count := counter(t, db.DB)
		before, started, proceed := holdAt(t, "x", &list{})
		after, committed, finish := holdAt(t, "x", &list{})
		p := boot(t, db.DB).handle("c", bus.ClientOptions{}, func(ctx context.Context, e event) error {
			if err := errors.Join(before(ctx, e), bus.Once(ctx, db.DB, increment)); err != nil {
				return err
			}
			return after(ctx, e)
		}, "a").start()
		p.publish("a", "x")
		receive(t, started)
		restore := db.Backup()
		proceed()
		receive(t, committed)
		restore()
		finish()
		p.flush()
		require.Equal(t, 1, count())
	})
}

func TestEventThatWasReadAheadCannotCommitBeforeOneThatARestoreUndid(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) {
		counter(t, db.DB)
		first, firstStarted, runFirst := holdAt(t, "first", &list{})
		second, secondStarted, runSecond := holdAt(t, "second", &list{})
		var committed list // the counter, as each commit of the second event saw it
		p := boot(t, db.DB).handle("c", tries(10), func(ctx context.Context, e event) error {
			if e.Payload.Text == "first" {
				return errors.Join(first(ctx, e), bus.Once(ctx, db.DB, increment))
			}
			var seen string
			err := errors.Join(second(ctx, e), bus.Transact(ctx, db.DB, func(ctx context.Context, tx *sql.Tx) error {
				return tx.QueryRowContext(ctx, `SELECT n FROM counter`).Scan(&seen)
			}))
			if err == nil {
				committed.add(seen)
			}
			return err
		}, "a")
		p.publish("a", "first", "second")
		p.start()
		receive(t, firstStarted)
		restore := db.Backup()
		runFirst()
		receive(t, secondStarted)
		until(t, "the first is acknowledged", func() bool { return number(t, db.DB, `SELECT count(*) FROM plugbus_queue`) == 1 })
		restore()
		runSecond()
		p.flush()
		require.Equal(t, []string{"1"}, slices.Compact(committed.all()))
	})
}

func TestFailureFromBeforeARestoreBuriesNoNewEvent(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) {
		var got list
		h, entered, letGo := holdAt(t, "lost", &got)
		p := boot(t, db.DB).handle("c", tries(1), func(ctx context.Context, e event) error {
			if _ = h(ctx, e); e.Payload.Text == "lost" {
				return errors.New("broken")
			}
			return nil
		}, "a").start()
		restore := db.Backup()
		p.insist("a", "lost")
		receive(t, entered)
		restore()
		p.insist("a", "new")
		letGo()
		p.flush()
		// An attempt that fails while the database is out of reach does not count, so "lost" may come again.
		require.Equal(t, []string{"lost", "new"}, slices.Compact(got.all()))
		require.Zero(t, p.stats("c").Dead)
	})
}

func TestSubscriptionThatARestoreUndoesMissesNothing(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) {
		publisher := boot(t, db.DB).start()
		publisher.publish("a", "before it subscribed")
		p := boot(t, db.DB)
		restore := db.Backup()
		until(t, "the database answers", func() bool { _, err := p.Stats(p.ctx); return err == nil })
		got := p.listen("c", "a")
		p.start().flush()
		restore()

		// The newcomer is likely to get the id that "c" had.
		publisher.insist("a", "1")
		other := boot(t, db.DB)
		otherGot := other.listen("other", "b")
		publisher.insist("b", "for the other")
		publisher.insist("a", "2")
		p.flush()
		require.Equal(t, []string{"1", "2"}, got.all())
		other.start().flush()
		require.Equal(t, []string{"for the other"}, otherGot.all())
	})
}

func TestOperatorReachesTheRightClientAfterARestore(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) {
		p := boot(t, db.DB)
		restore := db.Backup()
		p.listen("c", "a")
		restore()
		until(t, "the tables answer", func() bool { return p.publisher("a").Publish(p.ctx, note{}) == nil })
		boot(t, db.DB).listen("other", "b") // with the id that "c" had, unless p was quicker

		require.NoError(t, p.Pause(p.ctx, "c"))
		require.Equal(t, []bool{true, false}, []bool{p.stats("c").Paused, p.stats("other").Paused})
	})
}

func TestPauseAndResumeFollowTheRestoredDatabase(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) {
		p, operator := boot(t, db.DB), boot(t, db.DB)
		got := p.listen("c", "a")
		p.start()
		restore := db.Backup()
		for range 3 { // takes the client's revision beyond any that the copy will reach
			require.NoError(t, p.Pause(p.ctx, "c"))
		}
		require.True(t, operator.stats("c").Paused)
		restore()

		p.insist("a", "x")
		p.flush()
		require.Equal(t, []string{"x"}, got.all())
		require.False(t, operator.stats("c").Paused)
	})
}

func TestEndedSubscriptionDoesNotComeBackWithARestore(t *testing.T) {
	t.Parallel()
	db := testenv.PostgresSwapped(t)
	stays, leaves := boot(t, db.DB), boot(t, db.DB)
	got := stays.listen("c", "a", "b")
	stays.start()
	c, err := leaves.NewClient("c", bus.ClientOptions{})
	require.NoError(t, err)
	subscription, err := bus.Subscribe(leaves.ctx, c, topic("a"), got.record)
	require.NoError(t, err)
	require.NoError(t, subscription.Unsubscribe(leaves.ctx))
	awaitRenewals(t, db.DB, 2)

	db.Backup()()
	stays.insist("a", "unheard")
	stays.insist("b", "heard")
	stays.flush()
	require.Equal(t, []string{"heard"}, got.all())
}

func TestTwoReplicasUnderLoadHandleAllThatAPromotedStandbyHas(t *testing.T) {
	t.Parallel()
	pair := testenv.PostgresPair(t)
	db := testenv.OpenPostgres(t, pair.URL())
	execute(t, db, `CREATE TABLE sent (key TEXT, n BIGINT)`, `CREATE TABLE handled (id BIGSERIAL, key TEXT, n BIGINT)`)
	var replicas []*process
	var sent, calls atomic.Int64
	for range 2 {
		pool := testenv.OpenPostgres(t, pair.URL())
		replicas = append(replicas, boot(t, pool).handle("c", bus.ClientOptions{Workers: 2}, func(ctx context.Context, e event) error {
			calls.Add(1)
			return bus.Once(ctx, pool, func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, `INSERT INTO handled (key, n) VALUES ($1, $2::text::bigint)`, e.Key, e.Payload.Text)
				return err
			})
		}, "a").start())
	}

	load, endLoad := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	t.Cleanup(senders.Wait)
	for sender, p := range replicas {
		publisher := p.publisher("a")
		senders.Go(func() {
			for n := 0; load.Err() == nil; n++ {
				key := strconv.Itoa(sender) + "/" + strconv.Itoa(n%10)
				err := bus.Transact(p.ctx, db, func(ctx context.Context, tx *sql.Tx) error {
					_, err := tx.ExecContext(ctx, `INSERT INTO sent VALUES ($1, $2)`, key, n)
					return errors.Join(err, publisher.Publish(ctx, note{key, strconv.Itoa(n)}))
				})
				if err == nil {
					sent.Add(1)
				}
			}
		})
	}
	awaitWork := func() {
		moreSent, moreCalls := sent.Load()+100, calls.Load()+100
		until(t, "more is sent and handled", func() bool { return sent.Load() >= moreSent && calls.Load() >= moreCalls })
	}
	awaitWork()
	pair.FallBehind()
	awaitWork()
	pair.FailOver()
	awaitWork()
	endLoad()
	senders.Wait()

	for _, p := range replicas {
		p.flush()
		require.True(t, p.logged("failover"))
	}
	db = testenv.OpenPostgres(t, pair.URL())
	kept := number(t, db, `SELECT count(*) FROM sent`)
	require.Less(t, int64(kept), sent.Load(), "the standby was behind")
	require.Equal(t, kept, number(t, db, `SELECT count(*) FROM handled`))
	require.Zero(t, number(t, db, `SELECT count(*) FROM (SELECT key, n FROM sent EXCEPT SELECT key, n FROM handled) missing`))
	require.Zero(t, number(t, db, `SELECT count(*) FROM (SELECT n < lag(n) OVER (PARTITION BY key ORDER BY id) AS late FROM handled) h WHERE late`))
}
