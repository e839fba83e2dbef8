package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestRetentionKeepsWhatIsUnhandledOrDeadWithItsOnceMarks(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p, count := bootWith(t, db, sqlstore.Options{Retention: time.Nanosecond}), counter(t, db)
		var mended atomic.Bool
		p.handle("c", tries(1), func(ctx context.Context, e event) error {
			if err := bus.Once(ctx, db, increment); err != nil || mended.Load() || e.Payload.Text != "dead" {
				return err
			}
			return errors.New("broken")
		}, "a", "b")
		slow := p.listen("slow", "b")
		require.NoError(t, p.Pause(p.ctx, "slow"))
		p.start()
		p.publish("a", "dead")
		p.publish("b", "unhandled")
		p.publish("a", "handled")
		left := func(n int) func() bool {
			return func() bool { return number(t, db, `SELECT count(*) FROM plugbus_events`) == n }
		}
		until(t, "all have run", func() bool { return p.stats("c").Handled == 2 })
		until(t, "the handled event is pruned", left(2))
		require.Equal(t, 2, number(t, db, `SELECT count(*) FROM plugbus_inbox`))

		mended.Store(true)
		require.NoError(t, p.Replay(p.ctx, "c", time.Time{}))
		require.NoError(t, p.Resume(p.ctx, "slow"))
		p.flush()
		require.Equal(t, []string{"unhandled"}, slow.all())
		require.Equal(t, []int{3, 4, 0}, []int{count(), int(p.stats("c").Handled), p.stats("c").Dead})
		until(t, "all are pruned", left(0))
		require.Zero(t, number(t, db, `SELECT count(*) FROM plugbus_inbox`))

		p.publish("b", "after the table was empty")
		p.flush()
		require.Len(t, slow.all(), 2)
	})
}

func TestRetainedEventsAreNotReadAtStartOrDelivery(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresURL(t)
	db, watcher := testenv.OpenPostgres(t, url), testenv.OpenPostgres(t, url)
	boot(t, db).stop()
	execute(t, db, `INSERT INTO plugbus_events (event_id, topic, part, dated, missed_by, envelope)
		SELECT int8send(n), 'a', 0, extract(epoch FROM now()) * 1000000, '', '' FROM generate_series(1::bigint, 100000) n`)
	p := boot(t, db)
	got := p.listen("c", "a")
	p.start().publish("a", upTo(50)...)
	p.flush()
	p.stop()
	require.Len(t, got.all(), 50)

	require.NoError(t, db.Close()) // a session reports its statistics as it ends
	until(t, "the sessions have ended", func() bool {
		return number(t, watcher, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'`) == 1
	})
	read := number(t, watcher, `SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'plugbus_events'`)
	require.Positive(t, read)
	require.Less(t, read, 10_000)
}

func TestBacklogLimitIsExactInOneProcessAndKnownToTheNext(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		const limit = 60
		var got list
		p := boot(t, db).handle("c", bus.ClientOptions{MaxBacklog: limit}, got.record, "a")
		try := func(p *process, options ...bus.PublishOption) error {
			return bus.Transact(p.ctx, db, func(ctx context.Context, _ *sql.Tx) error { return p.publisher("a").Publish(ctx, note{}, options...) })
		}
		require.NoError(t, try(p, bus.IdempotencyKey("i")))
		require.NoError(t, try(p, bus.After(time.Hour)))
		for range limit - 2 {
			require.NoError(t, try(p))
			p.stats("c") // recounts
		}
		require.ErrorIs(t, try(p), bus.ErrFull)
		require.NoError(t, try(p, bus.IdempotencyKey("i")), "a repeat needs no capacity")
		require.NoError(t, p.publisher("a").Publish(p.ctx, note{}, bus.IdempotencyKey("i")))
		require.True(t, p.logged("near its backlog limit"))

		other := boot(t, db)
		require.ErrorIs(t, try(other), bus.ErrFull)
		p.start().flush()
		until(t, "the other process sees capacity", func() bool { return try(other) == nil })
	})
}

func TestBacklogLargerThanTheReadAheadArrivesInOrder(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	texts := upTo(6000)
	for i := range 30 {
		texts[100+i] += strings.Repeat(" ", 400<<10)
	}
	p := boot(t, db)
	got, publisher := p.listen("c", "a"), p.publisher("a")
	require.NoError(t, bus.Transact(p.ctx, db, func(ctx context.Context, _ *sql.Tx) (err error) {
		for _, text := range texts {
			err = errors.Join(err, publisher.Publish(ctx, note{"k", text}))
		}
		return err
	}))
	p.start().flush()
	require.True(t, strings.Join(texts, ",") == strings.Join(got.all(), ","))
}
