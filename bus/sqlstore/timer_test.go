package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// setTimer sets a timer of the topic "a", whose text is its name.
func (p *process) setTimer(ctx context.Context, name string, delay time.Duration) error {
	return p.publisher("a").Publish(ctx, note{"k", name}, bus.Timer(name), bus.After(delay))
}

// makeOverdue lets days pass for all pending timers.
const makeOverdue = `UPDATE plugbus_timers SET due = due - 259200000000`

func TestOpenTransactionHoldsUpOnlyTheTimersThatItChanges(t *testing.T) {
	t.Parallel()
	for name, commit := range map[string]bool{"commit": true, "rollback": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testenv.Postgres(t)
			p := boot(t, db)
			got := p.listen("c", "a")
			p.start()
			for _, name := range []string{"moved", "cancelled", "other"} {
				require.NoError(t, p.setTimer(p.ctx, name, time.Hour))
			}
			outboxLock := begin(t, db, `SELECT pg_advisory_xact_lock(1886156135, base + 1) FROM plugbus_locks`) // so none fires yet
			execute(t, db, makeOverdue)

			err := bus.Join(p.ctx, func(ctx context.Context, within bus.Within) error {
				tx := begin(t, db, `SELECT 1`)
				require.NoError(t, within(tx, func() error {
					return errors.Join(p.setTimer(ctx, "moved", time.Hour), p.publisher("a").Cancel(ctx, "cancelled"))
				}))
				require.NoError(t, outboxLock.Rollback())
				require.NoError(t, p.setTimer(p.ctx, "new", 0))
				until(t, "the other timers fire", func() bool { return len(got.all()) >= 2 })
				if commit {
					return tx.Commit()
				}
				return errors.Join(errDependency, tx.Rollback())
			})
			require.Equal(t, commit, err == nil, err)

			want, pending := []string{"other", "new", "moved", "cancelled"}, 0
			if commit {
				want, pending = want[:2], 1
			}
			until(t, "all have fired, unasked", func() bool { return len(got.all()) >= len(want) })
			p.flush()
			require.ElementsMatch(t, want, got.all())
			require.Equal(t, pending, p.stats("source").Timers)
		})
	}
}

func TestTransactionsThatChangeTheSameTimersInAnyOrderDoNotDeadlock(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p, names := boot(t, db), upTo(20)
	publisher := p.publisher("a")
	// With a pause at each row, the statements overlap on any machine.
	execute(t, db, `CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.001); RETURN coalesce(NEW, OLD); END'`,
		`CREATE TRIGGER pause BEFORE UPDATE OR DELETE ON plugbus_timers FOR EACH ROW EXECUTE FUNCTION pause()`)
	for range 4 {
		for _, i := range rand.Perm(len(names)) { // so the table is not in the order of its key
			require.NoError(t, p.setTimer(p.ctx, names[i], time.Hour))
		}
		var all sync.WaitGroup
		for _, cancelEvery := range []int{len(names), 1, 2} {
			all.Go(func() {
				assert.NoError(t, bus.Transact(p.ctx, db, func(ctx context.Context, _ *sql.Tx) (err error) {
					for _, i := range rand.Perm(len(names)) {
						if (i+1)%cancelEvery == 0 {
							err = errors.Join(err, publisher.Cancel(ctx, names[i]))
						} else {
							err = errors.Join(err, p.setTimer(ctx, names[i], time.Hour))
						}
					}
					return err
				}))
			})
		}
		all.Wait()
	}
}

func TestCancelThatWaitsForAMoveRemovesTheMovedTimer(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db)
	require.NoError(t, p.setTimer(p.ctx, "t", time.Hour))
	move, cancelled := begin(t, db, `UPDATE plugbus_timers SET due = due + 1`), make(chan error, 1)
	go func() { cancelled <- p.publisher("a").Cancel(p.ctx, "t") }()
	until(t, "it waits", func() bool {
		return number(t, db, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'`) > 0
	})
	require.NoError(t, move.Commit())
	require.NoError(t, receive(t, cancelled))
	require.Zero(t, p.stats("source").Timers)
}

func TestTimerThatIsDaysOverdueFiresAfterAStart(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := boot(t, db)
		got := p.listen("c", "a")
		require.NoError(t, p.setTimer(p.ctx, "overdue", time.Hour))
		execute(t, db, makeOverdue)
		p.start()
		until(t, "it fires unasked", func() bool { return len(got.all()) > 0 })
	})
}

func TestLargeCountOfTimersIsReusedForAWhile(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		pending := 20_000
		p := boot(t, db)
		execute(t, db, `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
			INSERT INTO plugbus_timers SELECT 't', 'a' || i, 'a', 'source', 9000000000000000, 0, '', '', '' FROM n`)
		require.Equal(t, pending, p.stats("source").Timers)
		until(t, "a count is reused", func() bool {
			require.NoError(t, p.setTimer(p.ctx, time.Now().String(), time.Hour))
			pending++
			return p.stats("source").Timers < pending
		})
		until(t, "it is counted again", func() bool { return p.stats("source").Timers == pending })
	})
}
