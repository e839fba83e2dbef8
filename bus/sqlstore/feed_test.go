package sqlstore_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

const countEvents = `SELECT (SELECT count(*) FROM plugbus_outbox) + count(*) FROM plugbus_events`

var tinyRetention = sqlstore.Options{Retention: time.Millisecond}

// follow starts the bus with the PerProcess client "cache", which records the topic "a".
func (p *process) follow() *list {
	got := &list{}
	p.handle("cache", bus.ClientOptions{PerProcess: true}, got.record, "a").start()
	return got
}

func (p *process) requireFed(got *list, want []string, dropped int) {
	p.Helper()
	p.flush()
	require.Equal(p, want, got.all())
	require.EqualValues(p, dropped, p.stats("cache").Dropped)
}

func (p *process) untilPruned(db *sql.DB) {
	until(p.T, "all events are pruned", func() bool { return number(p.T, db, countEvents) == 0 })
}

// After a crash PostgreSQL skips event numbers, which is no loss.
func TestPerProcessClientMissesNothingInAnOutage(t *testing.T) {
	t.Parallel()
	cluster := testenv.PostgresCluster(t)
	db := testenv.OpenPostgres(t, cluster.URL())
	p := boot(t, db)
	got := p.follow()
	p.publish("a", "before")
	p.flush()
	require.NoError(t, cluster.Crash())
	until(t, "the failure is logged", func() bool { return p.logged("keeps trying") })
	require.NoError(t, cluster.Start())
	boot(t, testenv.OpenPostgres(t, cluster.URL())).publish("a", "after")
	until(t, "it goes on unasked", func() bool { return len(got.all()) > 1 })
	p.requireFed(got, []string{"before", "after"}, 0)
}

// requireNewEventsAfterLoss has the database lose events that the client has had, and give their numbers to new ones.
func requireNewEventsAfterLoss(t *testing.T, db *sql.DB, backUp func() (restore func())) {
	const lost = 40 // more numbers than PostgreSQL skips
	p := boot(t, db)
	p.publish("a", "too early")
	got := p.follow()
	restore := backUp()
	until(t, "publishing works", func() bool { return p.publisher("b").Publish(p.ctx, note{}) == nil })
	p.publishTogether(db, lost)
	p.flush()
	restore()

	p.insist("a", prefixed("new", 5)...)
	p.requireFed(got, slices.Concat(upTo(lost), prefixed("new", 5)), 0)
}

func TestPerProcessClientGetsAllNewEventsAfterARestore(t *testing.T) {
	afterEachRestore(t, func(t *testing.T, db testenv.Restorable) { requireNewEventsAfterLoss(t, db.DB, db.Backup) })
}

func TestPerProcessClientGetsAllNewEventsAfterAFailover(t *testing.T) {
	t.Parallel()
	pair := testenv.PostgresPair(t)
	requireNewEventsAfterLoss(t, testenv.OpenPostgres(t, pair.URL()), func() func() {
		pair.FallBehind()
		return pair.FailOver
	})
}

func TestTinyRetentionCostsAPerProcessClientNothingWhileItKeepsUp(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p, other := bootWith(t, db, tinyRetention), bootWith(t, db, tinyRetention).start()
		other.publish("a", "too early")
		other.untilPruned(db)
		got := p.follow()
		var want []string
		for end := time.Now().Add(2 * time.Second); time.Now().Before(end); time.Sleep(5 * time.Millisecond) { // several prunings
			want = append(want, time.Now().String())
			other.publish("a", want[len(want)-1])
			other.publish("unheard", "x")
		}
		other.untilPruned(db)
		other.publish("a", "last")
		p.requireFed(got, append(want, "last"), 0)
	})
}

func TestEventsPrunedWhileAPerProcessClientIsCutOffAreCounted(t *testing.T) {
	onBothWatched(t, func(t *testing.T, open func() *watched) {
		db, otherDB := open().DB, open().DB
		p, other := bootWith(t, db, tinyRetention), bootWith(t, otherDB, tinyRetention).start()
		other.publish("a", "too early")
		other.untilPruned(otherDB)
		got := p.follow()
		for round := range 2 { // in the first, it has yet to see an event
			reconnect := cutOff(t, db)
			other.publish("a", upTo(5)...)
			other.untilPruned(otherDB)
			reconnect()
			p.flush()
			other.publish("a", "kept")
			p.requireFed(got, slices.Repeat([]string{"kept"}, round+1), 5*(round+1))
		}
	})
}

// A dead letter keeps its event, so the newest event in the table may be far from the latest.
func TestEventsPrunedBeforeAPerProcessClientStartsAreNoDrops(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := bootWith(t, db, tinyRetention)
		p.handle("c", tries(1), func(context.Context, event) error { return errDependency }, "dead").start()
		p.publish("dead", "x")
		p.publish("a", upTo(5)...)
		p.flush()
		until(t, "the rest is pruned", func() bool { return number(t, db, countEvents) == 1 })
		p.stop()

		p = bootWith(t, db, tinyRetention)
		got := p.follow()
		reconnect := cutOff(t, db)
		time.Sleep(time.Second) // longer than events are kept
		reconnect()
		p.publish("a", "new")
		p.requireFed(got, []string{"new"}, 0)
	})
}

func TestDamagedEventIsCountedAsDroppedByAPerProcessClient(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := boot(t, db)
		got := p.follow()
		execute(t, db, `INSERT INTO plugbus_events (event_id, topic, part, dated, missed_by, envelope)
			VALUES ('1', 'a', 0, 0, '', 'damaged'), ('2', 'unheard', 0, 0, '', 'damaged')`,
			`INSERT INTO plugbus_events (event_id, topic, part, dated, missed_by, envelope)
			SELECT '3', topic, 0, 0, '', substr(envelope, 1, 0) FROM plugbus_events WHERE topic = 'a'`)
		p.publish("a", "sound")
		p.requireFed(got, []string{"sound"}, 2)
		require.True(t, p.logged("PerProcess clients miss an event"))
	})
}

func TestPerProcessClientNeedsNoRightToASequence(t *testing.T) {
	t.Parallel()
	location := testenv.PostgresURL(t)
	owner := testenv.OpenPostgres(t, location)
	options := sqlstore.Options{Schema: "The app's bus"}
	bootWith(t, owner, options).follow()
	role := "app_" + strings.ToLower(rand.Text()) // other tests share the server
	execute(t, owner, `CREATE ROLE `+role, `GRANT USAGE ON SCHEMA "The app's bus" TO `+role, `GRANT ALL ON ALL TABLES IN SCHEMA "The app's bus" TO `+role)
	p := bootWith(t, testenv.OpenPostgres(t, location+"&role="+role), options)
	got := p.follow()
	p.publish("a", "x")
	p.requireFed(got, []string{"x"}, 0)
}

// So a publisher writes nothing for it, and a kill leaves nothing of it.
func TestPerProcessClientAddsNoRowToAnyTable(t *testing.T) {
	t.Parallel()
	rowsWith := func(add func(*process)) map[string]int {
		db := oneConnection(t)
		p := boot(t, db)
		add(p)
		p.publish("a", upTo(3)...)
		p.flush()
		var tables string
		require.NoError(t, db.QueryRow(`SELECT group_concat(name) FROM sqlite_master WHERE type = 'table'`).Scan(&tables))
		rows := map[string]int{}
		for table := range strings.SplitSeq(tables, ",") {
			rows[table] = number(t, db, `SELECT count(*) FROM `+table)
		}
		return rows
	}
	require.Equal(t, rowsWith(func(p *process) { p.start() }), rowsWith(func(p *process) { p.follow() }))
}
