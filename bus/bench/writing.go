package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// The systems of the section writing.
const (
	withOnce      = "Once"
	withTx        = "SubscribeTx"
	withTxWorkers = "SubscribeTx, 8 workers"
	withBatch     = "SubscribeBatch"
	withWatermill = "watermill-sql"
	withRiver     = "River"
)

const (
	// writingTurn is how long each system works on a backlog in a round.
	writingTurn = 1400 * time.Millisecond
	// farDelay leaves a tenth of the millisecond for the server and the proxy themselves.
	farDelay = 900 * time.Microsecond
)

// writingRow is a database, the systems that run on it, and their goals.
type writingRow struct {
	title   string
	start   func(context.Context) (*engine, error)
	delay   time.Duration
	writers []writer
	goals   []speedGoal
}

// speedGoal asks that a system be so many times as fast as another.
type speedGoal struct {
	system, over string
	times        float64
}

func writingRows() []writingRow {
	ours := []writer{onceWriter()}
	onPostgres := slices.Concat(ours, []writer{watermillWriter(), riverPostgresWriter()})
	return []writingRow{{
		title: "SQLite", start: startSQLite,
		writers: slices.Concat(ours, []writer{riverSQLiteWriter()}),
		goals:   []speedGoal{{withTx, withOnce, 8}, {withBatch, withOnce, 12}},
	}, {
		title: "PostgreSQL on loopback", start: startPostgres,
		writers: onPostgres,
		goals:   []speedGoal{{withTx, withOnce, 4}, {withBatch, withOnce, 12}, {withTx, withWatermill, 1}, {withBatch, withWatermill, 3}},
	}, {
		title: "PostgreSQL, 1 ms away", start: startPostgres, delay: farDelay,
		writers: onPostgres,
		goals:   []speedGoal{{withTx, withOnce, 4}, {withBatch, withOnce, 40}, {withTxWorkers, withWatermill, 4}},
	}}
}

// writingResult is what one row measured, by system.
type writingResult struct {
	writingRow
	rates, latencies map[string]sample
	notes            []string
}

// writing measures handlers that write a row for each event, exactly once.
func writing(ctx context.Context, r *run) (*table, error) {
	var results []writingResult
	for _, row := range writingRows() {
		if !r.wantsRow(row.title) {
			continue
		}
		result, err := row.measure(ctx, r)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", row.title, err)
		}
		results = append(results, result)
	}
	return writingTables(results), nil
}

func (row writingRow) measure(ctx context.Context, r *run) (result writingResult, err error) {
	e, err := row.start(ctx)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	s := site{e, row.delay}
	result = writingResult{writingRow: row, notes: []string{e.version}}

	var drains, idles []trial
	for _, w := range row.writers {
		if !r.wantsPeer(w.name) {
			continue
		}
		drain, err := drainTrial(ctx, s, w, r.duration(writingTurn))
		if err != nil {
			return result, fmt.Errorf("%s: %w", w.name, err)
		}
		drains = append(drains, drain)
		if slices.Contains([]string{withOnce, withTx, withBatch}, w.name) {
			idles = append(idles, trial{w.name, func() (float64, error) { return s.idleLatency(ctx, w, r.count(25)) }})
		}
	}
	took, err := r.inTurns(drains...)
	if err != nil {
		return result, err
	}
	result.rates = perSecond(took)
	result.latencies, err = r.inTurns(idles...)
	if err != nil || row.delay == 0 {
		return result, err
	}
	trip, err := s.roundTrip(ctx)
	result.notes = append(result.notes, fmt.Sprintf("A round trip through the proxy took %s ms", number(milliseconds(trip))))
	return result, err
}

// drainTrial gives the writer a backlog that lasts about that long. Publishing one can take longer
// than handling it, so the first is sized from a short turn, and each later one from the turn before.
func drainTrial(ctx context.Context, s site, w writer, span time.Duration) (trial, error) {
	const shorter = 4
	events, err := sizeFor(span/shorter, func(events int) (float64, error) { return s.drain(ctx, w, events) })
	events *= shorter
	return trial{w.name, func() (float64, error) {
		nanoseconds, err := s.drain(ctx, w, events)
		events = max(1, int(float64(span)/max(1, nanoseconds)))
		return nanoseconds, err
	}}, err
}

func writingTables(results []writingResult) *table {
	rates := newTable("Events a second", withOnce, withTx, withTxWorkers, withBatch, withWatermill, withRiver)
	goals := newTable("Database", "Speed of", "Over", "Result")
	idle := newTable("Idle latency, milliseconds", withOnce, withTx, withBatch, withTx+" over Once", withBatch+" over Once")
	rates.below, goals.below = goals, idle
	for _, result := range results {
		rates.addSamples(result.title, result.rates)
		rates.notes = append(rates.notes, result.notes...)
		for _, goal := range result.goals {
			ratio := result.rates[goal.system].over(result.rates[goal.over])
			goals.add(result.title, goal.system, goal.over, atLeast(ratio, goal.times, "×"))
		}
		once, tx, batch := result.latencies[withOnce], result.latencies[withTx], result.latencies[withBatch]
		idle.add(result.title, once.String(), tx.String(), batch.String(), atMost(tx.over(once), 1, "×"), atMost(batch.over(once), 1, "×"))
	}
	rates.notes = slices.Compact(rates.notes) // both rows on PostgreSQL name its version
	return rates
}
