package sqldb

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Timers wait in a table of their own, so that no query on events or backlogs passes over them.
// Whoever deletes a timer's row decides its fate: FireTimers delivers it, and ChangeTimers does not.

// TimerBatch is the most timers that one call of [DB.FireTimers] moves.
const TimerBatch = 1000

// timerKey is the primary key of plugbus_timers.
type timerKey struct{ scope, name string }

func timerKeyOf(e *driver.Event) timerKey {
	return timerKey{scope: e.TopicNames[len(e.TopicNames)-1], name: e.Timer.Name}
}

// ChangeTimers sets and cancels timers as the events say, and passes over the other
// events. The session must be the transaction that stores those, after [Session.ClaimKeys].
func (s Session) ChangeTimers(events []*driver.Event) error {
	changes := lastChanges(events)
	if len(changes) == 0 {
		return nil
	}
	if s.inApps {
		if err := s.Exec("PreferIndexes"); err != nil {
			return err
		}
	}
	for len(changes) > 0 {
		n := countAlike(changes)
		if err := s.changeAlike(changes[:n]); err != nil {
			return err
		}
		changes = changes[n:]
	}
	return nil
}

// lastChanges returns the last event for each timer. They are in the order
// of their keys, so that all transactions lock in one order, and cannot deadlock.
func lastChanges(events []*driver.Event) []*driver.Event {
	last := map[timerKey]*driver.Event{}
	for _, e := range events {
		if e.ChangesTimer() && !e.Repeat {
			last[timerKeyOf(e)] = e
		}
	}
	return slices.SortedFunc(maps.Values(last), func(x, y *driver.Event) int {
		a, b := timerKeyOf(x), timerKeyOf(y)
		return cmp.Or(cmp.Compare(a.scope, b.scope), cmp.Compare(a.name, b.name))
	})
}

// countAlike returns how many of the first changes can share their statements.
func countAlike(changes []*driver.Event) int {
	changes = changes[:min(len(changes), RowsPerInsert)]
	first := changes[0]
	for i, e := range changes {
		if e.Origin != first.Origin || e.Cancels() != first.Cancels() {
			return i
		}
	}
	return len(changes)
}

// changeAlike makes changes that are from one publisher, and either all set or all cancel.
//
// A pending timer may be from a deploy that knew other names of the topic. So a row
// belongs to the topic if its own topic or its scope is any of the names known here.
func (s Session) changeAlike(changes []*driver.Event) error {
	first := changes[0]
	topicNames := Names(first.TopicNames)
	var names []any
	for _, e := range changes {
		names = append(names, []byte(e.Timer.Name))
	}
	if first.Cancels() {
		return s.Exec("DeleteTimers", topicNames, "", Values{names})
	}
	// A row of the same scope is updated in place, so that a concurrent Cancel waits for it and then finds it.
	if err := s.Exec("DeleteTimers", topicNames, timerKeyOf(first).scope, Values{names}); err != nil {
		return err
	}
	var rows Values
	for _, e := range changes {
		rows = append(rows, timerValues(e))
	}
	return s.Exec("SetTimers", rows)
}

// timerValues returns a row for SetTimers.
func timerValues(e *driver.Event) []any {
	key := timerKeyOf(e)
	part := int64(Partition(e.Key, QueuePartitions))
	messageID := rand.Text()[:ProcessLength] + "-"
	return []any{[]byte(key.name), key.scope, e.Topic, e.Source, e.Due.UnixMicro(), part, e.ID[:], messageID, Encode(e)}
}

// FireTimers moves a batch of the timers that fell due after the given time, in Unix
// microseconds, and returns their number. The query is TimersToOutbox or TimersToRelay.
func (db *DB) FireTimers(ctx context.Context, query Query, after int64) (int, error) {
	numbers := []int64{after, time.Now().UnixMicro(), TimerBatch}
	steps := []Step{{Query: query, Numbers: numbers}}
	if db.Has("DeleteFiredTimers") {
		steps = append(steps, Step{Query: "DeleteFiredTimers", Numbers: numbers})
	}
	return db.WriteAtOnce(ctx, LockOutbox, steps...)
}

// CountTimers counts the pending timers, by the client that set them.
func (c Conn) CountTimers(ctx context.Context) (map[string]int, error) {
	return Counts[string](c.Session(ctx), "CountTimers")
}

// NextTimers implements the method of driver.Admin.
func (db *DB) NextTimers(ctx context.Context, source string, limit int) (timers []*driver.Event, err error) {
	query := Query("NextTimers")
	if source != "" {
		query = "NextTimersOf"
	}
	err = db.Read(ctx, func(tx Session) error {
		return tx.Each(func(rows driver.Rows) error {
			var name []byte
			var row EventRow
			err := rows.Scan(&name, &row.ID, &row.Topic, &row.Envelope)
			e := row.Head()
			e.Timer = &driver.Timer{Name: string(name)}
			timers = append(timers, e)
			return err
		}, query, limit, source)
	})
	return timers, err
}
