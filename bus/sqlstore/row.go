package sqlstore

import (
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// newRow is an event on its way into a table.
type newRow struct {
	*driver.Event
	missedBy   string    // the AtMostOnce clients that have no capacity for it
	admittedBy []*client // and those that have
}

// values are for the fragment EventColumns of the queries.
func (r newRow) values() []any {
	dated := r.PublishedAt()
	if !r.Due.IsZero() {
		dated = r.Due
	}
	return []any{r.ID[:], r.Topic, int64(sqldb.Partition(r.Key, partitionCount)), dated.UnixMicro(), r.missedBy, sqldb.Encode(r.Event)}
}

// appendRows stores events in a transaction, leaving out repeats.
//
// On PostgreSQL, transactions commit in any order and may not see the latest
// subscriptions, so events wait in the outbox for release. SQLite's one writer
// can release them itself.
func appendRows(tx sqldb.Session, rows []newRow) error {
	events := make([]*driver.Event, len(rows))
	for i, row := range rows {
		events[i] = row.Event
	}
	if err := tx.ClaimKeys(events); err != nil {
		return err
	}
	var now [][]any
	var later []newRow
	for _, row := range rows {
		switch {
		case row.Repeat:
		case tx.OneWriter && row.Due.IsZero():
			now = append(now, row.values())
		default:
			later = append(later, row)
		}
	}
	if err := appendOutbox(tx, later); err != nil || len(now) == 0 {
		return err
	}
	if err := tx.Insert("InsertEvents", now); err != nil {
		return err
	}
	return tx.Exec("FanOutNewest", len(now))
}

// appendOutbox adds the rows to the outbox, in order.
//
// In a user's transaction, call it just before the commit. The transaction then
// has all its locks, so the ids of conflicting transactions are in commit order.
// Ids still become visible out of order, so the outbox is always read from its start.
func appendOutbox(tx sqldb.Session, rows []newRow) error {
	values := make([][]any, len(rows))
	for i, row := range rows {
		var due int64
		if !row.Due.IsZero() {
			due = row.Due.UnixMicro()
		}
		values[i] = append(row.values(), due)
	}
	return tx.Insert("InsertOutbox", values)
}

// eventRow is the columns that make an event.
type eventRow struct {
	id, envelope []byte
	topic        string
}

// decode always returns an event. With an error, its payload is the raw envelope.
func (r eventRow) decode() (*driver.Event, error) {
	return sqldb.DecodeOrRaw(r.id, r.topic, r.envelope)
}
