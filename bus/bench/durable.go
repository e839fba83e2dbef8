package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
)

func openSQLStore(ctx context.Context, d scratch, s shape, handlers []handler) (system, error) {
	store, err := sqlstore.Open(ctx, d.DB, sqlstore.Options{})
	if err != nil {
		return system{}, err
	}
	return wiring{options: bus.Options{Store: store}, key: byShop}.open(ctx, s, handlers)
}

// sqlContest is what differs between the sections on PostgreSQL and on SQLite.
type sqlContest struct {
	*engine
	baseline    peer
	rivals      []peer
	toBeat      string  // the peer that the goal speaks of
	goal        float64 // times its speed
	latencyGoal float64 // milliseconds, or 0 for none
	eventID     string  // SQL for 16 bytes that grow with n
	settle      string  // SQL that does the upkeep that is due after a bulk load
}

func postgres(ctx context.Context, r *run) (*table, error) {
	e, err := startPostgres(ctx)
	if err != nil {
		return nil, err
	}
	t, err := sqlContest{
		engine: e, baseline: bareInsert(e, "BIGSERIAL"), rivals: []peer{watermillSQL(e), riverQueue(e)},
		toBeat: "watermill-sql", goal: 1.5, latencyGoal: 10,
		eventID: "int8send(0) || int8send(n)", settle: "VACUUM ANALYZE",
	}.measure(ctx, r)
	return t, errors.Join(err, e.close())
}

func sqlite(ctx context.Context, r *run) (*table, error) {
	e, err := startSQLite(ctx)
	if err != nil {
		return nil, err
	}
	t, err := sqlContest{
		engine: e, baseline: bareInsert(e, "INTEGER"), toBeat: "bare INSERT", goal: 1,
		eventID: "unhex(format('%032x', n))", settle: "PRAGMA wal_checkpoint(TRUNCATE)",
	}.measure(ctx, r)
	return t, errors.Join(err, e.close())
}

func (c sqlContest) measure(ctx context.Context, r *run) (*table, error) {
	ours := c.peer("plugbus", openSQLStore)
	buses := append([]peer{ours}, c.rivals...)
	all := append(buses[:len(buses):len(buses)], c.baseline)
	t := newTable("8 publishers, 3 subscribers")
	for _, p := range all {
		t.header = append(t.header, p.name)
	}
	t.notes, t.below = []string{c.version}, newTable("plugbus", "Measured", "Result")

	if title := "Events a second"; r.wantsRow(title) {
		took, err := r.race(ctx, durableShape(), durableTurn, all...)
		if err != nil {
			return nil, err
		}
		t.addSamples(title, perSecond(took))
		t.below.add("Speed over "+c.toBeat, "above", atLeast(took[c.toBeat].over(took["plugbus"]), c.goal, "×"))
	}
	if title := "Idle latency, milliseconds"; r.wantsRow(title) {
		took, err := r.latencies(ctx, fanOut(3), 25, 2*polling, time.Millisecond, buses...)
		if err != nil {
			return nil, err
		}
		t.addSamples(title, took)
		if c.latencyGoal > 0 {
			t.below.add("Idle latency", "above", atMost(took["plugbus"].median(), c.latencyGoal, " ms"))
		}
	}
	retained := r.count(1_000_000)
	if title := fmt.Sprintf("Events a second with none retained, and with %s", humanize.Comma(int64(retained))); r.wantsRow(title) {
		none, many, err := c.withRetained(ctx, r, ours, retained)
		if err != nil {
			return nil, err
		}
		t.below.add(title, fmt.Sprintf("%v and %v", none.perSecond(), many.perSecond()), atMost(many.over(none), flat, "× the cost"))
	}
	small := r.count(4000)
	if title := fmt.Sprintf("Heap in KiB with a backlog of %s, and of %s", humanize.Comma(int64(small)), humanize.Comma(int64(10*small))); r.wantsRow(title) {
		low, _, lowErr := weighBacklog(ctx, ours, durableShape(), small)
		high, _, highErr := weighBacklog(ctx, ours, durableShape(), 10*small)
		if err := errors.Join(lowErr, highErr); err != nil {
			return nil, err
		}
		t.below.add(title, number(low/1024)+" and "+number(high/1024), atMost((high-low)/1024, 1024, " KiB more"))
	}
	return t, nil
}

// withRetained races the store on an empty database against one that holds that many handled events.
func (c sqlContest) withRetained(ctx context.Context, r *run, empty peer, retained int) (none, many sample, err error) {
	d, err := c.open(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, d.drop()) }()
	full := peer{open: func(ctx context.Context, s shape, handlers []handler) (system, error) {
		return openSQLStore(ctx, d, s, handlers)
	}}
	events, err := eventsFor(ctx, full, durableShape(), r.duration(durableTurn))
	if err != nil {
		return nil, nil, err
	}

	// Publishing them all would take minutes, so one real event is copied.
	copies := fmt.Sprintf(`WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %d)
		INSERT INTO plugbus_events (event_id, topic, part, dated, missed_by, envelope)
		SELECT %s, topic, part, dated, missed_by, envelope FROM (SELECT * FROM plugbus_events ORDER BY seq DESC LIMIT 1) AS model, numbers`,
		retained, c.eventID)
	for _, statement := range []string{copies, c.settle} {
		if _, err := d.ExecContext(ctx, statement); err != nil {
			return nil, nil, err
		}
	}
	took, err := r.inTurns(timed(ctx, "none", empty, durableShape(), events), timed(ctx, "many", full, durableShape(), events))
	if err != nil {
		return nil, nil, err
	}
	var kept int
	if err := d.QueryRowContext(ctx, "SELECT count(*) FROM plugbus_events").Scan(&kept); err != nil {
		return nil, nil, err
	}
	if kept < retained {
		return nil, nil, fmt.Errorf("the database retained %d events, not %d", kept, retained)
	}
	return took["none"], took["many"], nil
}
