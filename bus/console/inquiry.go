package console

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// How far a search reaches into the store, apart from its lookups.
const (
	maxRecent   = 5_000   // of a durable store's latest events
	maxPending  = 1_000   // of the timers that fall due first, and as many delayed events
	maxLetters  = 100_000 // of each client's oldest dead letters
	letterBatch = 500
	letterTime  = 3 * time.Second // for each client, on a store that is slow to list them
)

// inquiry is one request for events. It reads the store and the history, and notes what it had to leave out.
type inquiry struct {
	gathering
	console *console
	tracer  driver.Tracer // nil in memory
	records uint64        // the end of the history that it reads

	queues    map[string]driver.Status
	lastTimer time.Time // when the last timer that it has read falls due; zero if it has read all
	coverage  coverage
}

// inquire reads what has to come before the retained events, so that an event which moves on meanwhile is still seen.
func (c *console) inquire(ctx context.Context, g gathering) (*inquiry, error) {
	q := &inquiry{gathering: g, console: c, queues: map[string]driver.Status{}}
	q.traces = map[driver.ID]*trace{}
	q.tracer, _ = c.observed.Store.(driver.Tracer)
	// An event that has left its queue by now is in the history, or dead.
	queues, err := c.observed.Store.Status(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the queues' state: %w", err)
	}
	for _, queue := range queues {
		q.queues[queue.Client] = queue
	}
	// A timer that is in the history by now, and is then neither pending nor due, was cancelled.
	q.records = c.history.end()
	if err := q.readTimers(ctx); err != nil {
		return nil, fmt.Errorf("reading the timers: %w", err)
	}
	if err := q.readUnreleased(ctx); err != nil {
		return nil, fmt.Errorf("reading the delayed events: %w", err)
	}
	return q, nil
}

func (q *inquiry) readTimers(ctx context.Context) error {
	timers, err := q.console.observed.Store.NextTimers(ctx, "", maxPending)
	for _, e := range timers {
		q.offerPending(e)
	}
	if len(timers) == maxPending {
		q.lastTimer = timers[maxPending-1].Due
		q.coverage.morePending = true
	}
	return err
}

func (q *inquiry) readUnreleased(ctx context.Context) error {
	if q.tracer == nil {
		return nil
	}
	found, err := q.tracer.Unreleased(ctx, maxPending)
	for _, e := range found.Events {
		q.offerPending(e.Event)
	}
	q.coverage.morePending = q.coverage.morePending || found.More
	return err
}

func (q *inquiry) offerPending(e *driver.Event) {
	if t := q.offer(e); t != nil && t.is(e) {
		t.pending = true
	}
}

// lookUp reports whether it found an event that is wanted.
func (q *inquiry) lookUp(ctx context.Context, term driver.Term, limit int) (wanted bool, found driver.Found, err error) {
	found, err = q.tracer.Lookup(ctx, term, limit)
	if err != nil {
		return false, found, fmt.Errorf("looking up the retained events: %w", err)
	}
	q.coverage.unindexed = q.coverage.unindexed || found.Unsearched
	return q.offerRetained(found.Events), found, nil
}

func (q *inquiry) readRecent(ctx context.Context, limit int) error {
	found, err := q.tracer.Recent(ctx, limit)
	if err != nil {
		return fmt.Errorf("reading the retained events: %w", err)
	}
	q.offerRetained(found.Events)
	if found.More {
		q.coverage.recent = len(found.Events)
	}
	return nil
}

func (q *inquiry) readLetters(ctx context.Context) error {
	q.coverage.letters = true
	for client, queue := range q.queues {
		if queue.Dead == 0 {
			continue
		}
		if err := q.readLettersOf(ctx, client); err != nil {
			return fmt.Errorf("reading the dead letters of %q: %w", client, err)
		}
	}
	return nil
}

func (q *inquiry) readLettersOf(ctx context.Context, client string) error {
	read, deadline := 0, time.Now().Add(letterTime)
	return q.console.eachLetter(ctx, client, 0, letterBatch, func(letter driver.DeadLetter) bool {
		read++
		if read > maxLetters || read > letterBatch && time.Now().After(deadline) {
			q.coverage.unread = append(q.coverage.unread, client)
			return false
		}
		if t := q.offer(letter.Event); t != nil {
			t.addFate(driver.Fate{Client: client, State: driver.Dead, Error: letter.Error, Stack: letter.Stack, Attempts: letter.Attempts, At: letter.DiedAt})
		}
		return true
	})
}

// finish adds the history, and returns the best traces with their fates.
func (q *inquiry) finish(ctx context.Context) ([]*trace, error) {
	kept := uint64(0)
	for _, r := range q.console.history.between(0, q.records) {
		kept++
		if t := q.offer(&r.event); t != nil && r.outcome != "" {
			t.addAttempt(r.attempt)
		}
	}
	traces := q.prune()
	if q.tracer == nil {
		if kept < q.records {
			q.coverage.records = int(kept)
		}
		return traces, nil
	}

	var events []driver.Retained
	for _, t := range traces {
		if !t.unreleased() {
			others := slices.DeleteFunc(t.sameID, func(e driver.Retained) bool { return e.Position == t.position })
			events = append(append(events, others...), driver.Retained{Event: &t.event, Position: t.position})
		}
	}
	byID, err := q.tracer.Fates(ctx, events)
	if err != nil {
		return nil, fmt.Errorf("reading what became of the events: %w", err)
	}
	for _, t := range traces {
		var fates []driver.Fate
		fates, t.retained = byID[t.event.ID]
		for _, fate := range fates {
			t.addFate(fate)
		}
	}
	return traces, nil
}
