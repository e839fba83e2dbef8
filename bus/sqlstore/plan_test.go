package sqlstore

import (
	"errors"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
	"github.com/plugbus/plugbus/internal/testenv"
)

const eventColumns = "event_id, topic, part, dated, missed_by, envelope"

// A healthy queue is empty when vacuum sees it, so that is what the planner
// believes when a backlog comes. Each statement must still cost only its batch.
func TestWorkDoesNotGrowWithTablesThatThePlannerThinksEmpty(t *testing.T) {
	t.Parallel()
	const rows = "10000"
	db, err := sqldb.Open(t.Context(), testenv.Postgres(t), sqldb.Options{})
	require.NoError(t, err)
	run := func(statement string) {
		_, err := db.Pool.Exec(statement)
		require.NoError(t, err)
	}
	run(`INSERT INTO plugbus_clients (name, max_backlog, at_most_once) VALUES ('c', 1, FALSE)`)
	run(`INSERT INTO plugbus_subscriptions (client, topic) VALUES (1, 'a')`)
	// Idle modules add nothing for each event either.
	run(`INSERT INTO plugbus_clients (name, max_backlog, at_most_once) SELECT n, 1, FALSE FROM generate_series(2, 100) n`)
	run(`INSERT INTO plugbus_subscriptions (client, topic) SELECT n, n FROM generate_series(2, 100) n`)
	for table, fill := range map[string]string{
		"plugbus_outbox": `(due, ` + eventColumns + `) SELECT 0, int8send(-n), 'a', 0, 0, '', ''`,
		"plugbus_events": `(` + eventColumns + `) SELECT int8send(n), 'a', 0, 0, '', ''`,
		"plugbus_queue":  `(client, seq, part, topic) SELECT 1, n + 100, 0, 'a'`,
		"plugbus_fates":  `SELECT 1, n, 'dropped', 0, 0, ''`,
		"plugbus_inbox":  `SELECT int8send(n), 'c', 0`,
		"plugbus_relay":  `(due, message_id, envelope) SELECT 0, '', ''`,
		// The timers of the scope "a" are due, and the others are not.
		"plugbus_timers": `SELECT n::text::bytea, scope, scope, 'c', due + n, 0, '', '', ''`,
	} {
		fill = `INSERT INTO ` + table + ` ` + fill + ` FROM generate_series(1::bigint, ` + rows + `) n`
		if table == "plugbus_timers" {
			fill += `, (VALUES ('a', 0), ('b', 9000000000000000), ('c', 9000000000000000)) v (scope, due)`
		}
		run(`ALTER TABLE ` + table + ` SET (autovacuum_enabled = false, vacuum_truncate = false)`)
		run(fill)
		run(`DELETE FROM ` + table)
		run(`VACUUM ANALYZE ` + table)
		run(`SELECT setval(oid, 1, false) FROM pg_class WHERE relkind = 'S' AND relname LIKE '` + table + `%'`)
		run(fill)
	}

	// Entries that an index scan passes over show only as pages.
	const work = `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) AS tuples, sum(pg_stat_get_xact_blocks_fetched(oid)) AS pages FROM pg_class WHERE relname LIKE 'plugbus%'`
	measure := func(name string, batch int, statement func(sqldb.Session) error) {
		require.NoError(t, db.Write(t.Context(), func(tx sqldb.Session) error {
			_, err := tx.Raw(`SET LOCAL statement_timeout = '60s'; CREATE TABLE work_before AS ` + work)
			require.NoError(t, err)
			require.NoError(t, statement(tx), name)
			_, err = tx.Raw(`CREATE TABLE work_after AS ` + work)
			return err
		}))
		var tuples, pages int
		require.NoError(t, db.Pool.QueryRow(`SELECT a.tuples - b.tuples, a.pages - b.pages FROM work_after a, work_before b`).Scan(&tuples, &pages))
		run(`DROP TABLE work_before, work_after`)
		assert.Positive(t, tuples, "rows to %s", name)
		assert.Less(t, tuples, 6*batch, "rows to %s", name)
		assert.Less(t, pages, 25*batch, "pages to %s", name)
	}
	var seqs []int64
	var entries []rowID
	for seq := range int64(100) {
		seqs, entries = append(seqs, 9000+seq), append(entries, rowID{client: 1, seq: 9000 + seq})
	}
	measure("read", 100, func(tx sqldb.Session) error {
		var p page
		err := p.scan(tx, maxReadBytes, "ReadQueue", 1, 9000, 1, 100)
		assert.Len(t, p.messages, 100)
		return err
	})
	measure("refetch", 100, func(tx sqldb.Session) error {
		var p page
		err := p.scan(tx, maxReadBytes, "ReadListed", 1, sqldb.List(seqs), 1)
		assert.Len(t, p.messages, 100)
		return err
	})
	measure("acknowledge", 100, func(tx sqldb.Session) error {
		deleteRows(tx, entries)
		return nil // Write reports a failure
	})
	measure("record drops", 100, func(tx sqldb.Session) error {
		recordFates(tx, entries, kindDropped, "broken")
		return nil
	})
	measure("undo drops", 100, func(tx sqldb.Session) error {
		undoDrops(tx, entries)
		return nil
	})
	measure("read fates", 100, func(tx sqldb.Session) error { return tx.Exec("ReadFates", sqldb.List(seqs[:1])) })
	measure("relay", 100, func(tx sqldb.Session) error {
		n, err := tx.Count("DeleteRelay", sqldb.List(seqs))
		assert.Equal(t, 100, n)
		return err
	})
	measure("prune", 2*pruneBatch, func(tx sqldb.Session) error { // the events, and their fates
		found, err := findPrunable(tx, 0, math.MaxInt64, time.Now())
		for _, step := range found.deletion() {
			tx.Do(step.Query, found.after, found.last, found.cutoff, sqldb.List(step.List))
		}
		return err
	})

	// The searches come first, as they would pass over the entries of deleted rows.
	now := time.Now().UnixMicro()
	for _, from := range []int64{0, now - 1} { // with due timers and without
		measure("poll", 10, func(tx sqldb.Session) error { return tx.Exec("PollEvents", now, 0, 0, from) })
	}
	measure("find what is due", 10, func(tx sqldb.Session) error { return tx.Exec("AnyDue", now) })
	measure("find the next timer", 10, func(tx sqldb.Session) error { return tx.Exec("NextRelayDue", now) })
	// A transaction of the app's has the default settings, but for PreferIndexes.
	const inApps = `RESET ALL; SET LOCAL enable_seqscan = off;`
	for i, settings := range []string{`SELECT 1`, inApps, inApps + `SET LOCAL plan_cache_mode = force_generic_plan`} {
		for _, change := range []string{"set", "cancel"} {
			measure(change+" timers after "+settings, 200, func(tx sqldb.Session) error {
				_, err := tx.Raw(settings)
				return errors.Join(err, tx.ChangeTimers(timerChanges(9000+100*i, 100, change == "cancel")))
			})
		}
	}
	for _, query := range []sqldb.Query{"TimersToOutbox", "TimersToRelay"} {
		measure("run "+string(query), 100, func(tx sqldb.Session) error {
			n, err := tx.Count(query, 0, now, 100)
			assert.Equal(t, 100, n)
			return err
		})
	}
	measure("release", releaseBatch, func(tx sqldb.Session) error {
		n, err := release(tx)
		assert.Equal(t, releaseBatch, n)
		return err
	})
}

// timerChanges sets or cancels n timers of the topic "b", whose names are the numbers from first on.
func timerChanges(first, n int, cancel bool) (events []*driver.Event) {
	origin := &driver.Origin{Topic: "b", TopicNames: []string{"b"}}
	for i := range n {
		timer := &driver.Timer{Name: strconv.Itoa(first + i), Cancel: cancel}
		events = append(events, &driver.Event{Origin: origin, Extra: &driver.Extra{Timer: timer, Due: time.Now().Add(time.Hour)}})
	}
	return events
}
