package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

func (p *process) publishTogether(db *sql.DB, n int, options ...bus.PublishOption) {
	publisher := p.publisher("a")
	require.NoError(p, bus.Transact(p.ctx, db, func(ctx context.Context, _ *sql.Tx) (err error) {
		for _, text := range upTo(n) {
			err = errors.Join(err, publisher.Publish(ctx, note{"k", text}, options...))
		}
		return err
	}))
}

func begin(t *testing.T, db *sql.DB, statement string) *sql.Tx {
	tx, err := db.Begin()
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() }) // the test may have ended it
	_, err = tx.Exec(statement)
	require.NoError(t, err)
	return tx
}

func awaitFloors(t *testing.T, db *sql.DB) {
	until(t, "the floors have risen", func() bool {
		return number(t, db, `SELECT count(*) FROM plugbus_outbox_floor o, plugbus_queue_floors q, (SELECT max(seq) - 256 AS low FROM plugbus_events) e
			WHERE o.first_id > low AND q.seq > low`) > 0
	})
}

func TestRowsThatAnOpenTransactionKeepsAreNotReadAgain(t *testing.T) {
	t.Parallel()
	const events = 3000
	url := testenv.PostgresURL(t)
	db, observer := testenv.OpenPostgres(t, url), testenv.OpenPostgres(t, url)
	p := boot(t, db)
	got := p.listen("c", "a")
	open := begin(t, observer, `SELECT txid_current()`)
	p.start().publishTogether(db, events/2)
	p.publishTogether(db, events/2, bus.After(time.Millisecond))
	until(t, "all arrive", func() bool { return len(got.all()) == events })
	p.flush()
	awaitFloors(t, db)

	db.SetMaxIdleConns(0) // a session reports its statistics as it ends
	entriesRead := func() int {
		awaitRenewals(t, observer, 2)
		return number(t, observer, `SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class WHERE relname ~ '^plugbus_(outbox|queue)(_pkey|_due)?$'`)
	}
	before := entriesRead()
	p.publish("a", "x")
	p.flush()
	require.Zero(t, p.stats("c").Backlog)
	require.Less(t, entriesRead()-before, events)
	require.NoError(t, open.Commit())
}

// copyOfFirst adds a copy of the first event to the outbox, as a publisher does just before its commit.
func copyOfFirst(due string) string {
	return `INSERT INTO plugbus_outbox (due, event_id, topic, part, dated, missed_by, envelope)
		SELECT ` + due + `, event_id, topic, part, dated, missed_by, envelope FROM plugbus_events ORDER BY seq LIMIT 1`
}

func TestEventThatCommitsLongAfterLaterOnesArrives(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db)
	got := p.listen("c", "a")
	p.start().publishTogether(db, 300)
	p.flush()
	awaitFloors(t, db)

	plain, overdue := begin(t, db, copyOfFirst("0")), begin(t, db, copyOfFirst("1"))
	for range 3 {
		p.publishTogether(db, 300)
		awaitRenewals(t, db, 1)
	}
	require.NoError(t, errors.Join(plain.Commit(), overdue.Commit()))
	p.flush()
	require.Len(t, got.all(), 4*300+2)
}

func TestEventThatIsBroughtForwardByHandArrives(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db)
	got := p.listen("c", "a")
	p.start().publishTogether(db, 1, bus.After(time.Hour))
	p.publishTogether(db, 300)
	p.flush()
	awaitFloors(t, db)
	execute(t, db, `UPDATE plugbus_outbox SET due = extract(epoch FROM now()) * 1000000`)
	boot(t, db).start() // it checks the floors at once, and the first only a minute later
	until(t, "it arrives", func() bool { return len(got.all()) == 301 })
}

func TestReplayedEventsCountBelowTheFloor(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db)
	p.listen("c", "a")
	p.start().publishTogether(db, 300)
	p.flush()
	awaitFloors(t, db)
	require.NoError(t, p.Pause(p.ctx, "c"))
	require.NoError(t, p.Replay(p.ctx, "c", time.Time{}))
	require.Equal(t, 300, p.stats("c").Backlog)
	require.NoError(t, p.Resume(p.ctx, "c"))
}

// Logical replication copies rows, and not sequences.
func TestEventsArriveInACopyWhoseOutboxIDsBeginAgain(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db)
	got := p.listen("c", "a")
	p.start().publishTogether(db, 300)
	p.flush()
	awaitFloors(t, db)
	execute(t, db, `UPDATE plugbus_schema SET token = token; ALTER TABLE plugbus_outbox ALTER id RESTART`)
	p.publish("a", "x")
	until(t, "it arrives", func() bool { return len(got.all()) == 301 })
}
