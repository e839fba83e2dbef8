package sqlstore

import (
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// newRow is an event that is about to be stored.
type newRow struct {
	*driver.Event
	missedBy   string    // the AtMostOnce clients that have no capacity for it
	admittedBy []*client // and those that have
}

// values returns the row's values, in the order of the query fragment EventColumns.
func (r newRow) values() []any {
	dated := r.PublishedAt()
	if !r.Due.IsZero() {
		dated = r.Due
	}
	return []any{r.ID[:], r.Topic, int64(sqldb.Partition(r.Key, partitionCount)), dated.UnixMicro(), r.missedBy, sqldb.Encode(r.Event)}
}

// appendRows stores events in order, sets and cancels timers, and leaves out the repeats of an idempotency key.
//
// On PostgreSQL, transactions commit in any order and may not see the latest
// subscriptions, so events wait in the outbox for release. SQLite has one writer
// at a time, so there an event without a delay goes straight to the queues.
//
// In the app's transaction, call it just before the commit. The transaction then has
// all its locks, so the outbox ids of conflicting transactions are in commit order.
// Ids still become visible out of order, so the outbox is always read from its floor.
func appendRows(tx sqldb.Session, rows []newRow) error {
	events := make([]*driver.Event, len(rows))
	for i, row := range rows {
		events[i] = row.Event
	}
	if err := tx.ClaimKeys(events); err != nil {
		return err
	}
	if err := tx.ChangeTimers(events); err != nil {
		return err
	}
	var direct, outbox sqldb.Values
	for _, row := range rows {
		switch {
		case row.Repeat, row.ChangesTimer():
		case row.Delayed():
			outbox = append(outbox, append(row.values(), row.Due.UnixMicro()))
		case tx.OneWriter:
			direct = append(direct, row.values())
		default:
			outbox = append(outbox, append(row.values(), int64(0))) // due at once
		}
	}
	if err := tx.Insert("InsertOutbox", outbox); err != nil || len(direct) == 0 {
		return err
	}
	if err := tx.Insert("InsertEvents", direct); err != nil {
		return err
	}
	return tx.Exec("FanOutNewest", len(direct))
}
