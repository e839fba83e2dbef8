package natsstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// backup is what this database's processes had found in JetStream before Open.
// It tells a loss on the server from a first start, and never changes.
type backup struct {
	partitions int       // zero if they had not reached the bus
	records    []*record // each with the ID that it first had for this database
}

func readBackup(db sqldb.Session, stream string) (n backup, err error) {
	err = db.Row("ReadStream", stream).Scan(&n.partitions)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return n, fmt.Errorf("natsstore: reading plugbus_streams: %w", err)
	}
	err = db.Each(func(rows driver.Rows) error {
		r := &record{}
		var data []byte
		if err := rows.Scan(&r.id, &data); err != nil {
			return err
		}
		if !r.decode(data) {
			return fmt.Errorf("the row of client %q is damaged; it is a copy of what JetStream holds, so delete it", r.id)
		}
		n.records = append(n.records, r)
		return nil
	}, "ReadRecords", stream)
	if err != nil {
		return n, fmt.Errorf("natsstore: reading plugbus_records: %w", err)
	}
	return n, nil
}

// named returns the noted record of the client that has or had the name, or nil.
func (n backup) named(name string) (found *record) {
	for _, r := range n.records {
		if r.id == name {
			return r
		}
		if slices.Contains(r.Names, name) {
			found = r
		}
	}
	return found
}

// localID returns the ID under which this database knows a record. It differs
// from the record's own if another database's process has made the record of a
// renamed client anew.
func (n backup) localID(id string) string {
	if noted := n.named(id); noted != nil {
		return noted.id
	}
	return id
}

// backedUpRecord returns the note that speaks of the record that was read, or nil.
func (s *store) backedUpRecord(read *record) *record {
	noted := s.backup.named(read.id)
	if noted == nil || noted.id != read.id && read.seq == 0 {
		return nil
	}
	if len(noted.Partitions) != s.layout.partitions { // the streams were made anew
		noted = new(noted.snapshot())
		noted.Partitions = make([]progress, s.layout.partitions)
	}
	return noted
}

// noteStream writes only what is new, so that a store can open on a standby.
func (s *store) noteStream(ctx context.Context, l layout) error {
	if l.partitions == s.backup.partitions {
		return nil
	}
	err := s.DB.OnPool(ctx).Exec("SaveStream", l.name, l.partitions)
	if err != nil {
		return fmt.Errorf("natsstore: writing plugbus_streams: %w", err)
	}
	return nil
}

// keepBackingUp is the goroutine that notes each new version of the queue's record.
// No caller waits for that, as its own transaction may be holding the database.
func (q *queue) keepBackingUp(ctx context.Context) {
	for q.backUpNow.Wait(ctx, notify.Forever) {
		if err := q.backUp(ctx); err != nil {
			q.store.warn("a client's record is not noted in the database", err)
			notify.Sleep(ctx, heartbeatEvery)
			q.backUpNow.Send()
		}
	}
}

// note copies the record to the database, as this process last stored it.
func (q *queue) backUp(ctx context.Context) error {
	q.mu.Lock()
	known := q.known
	q.mu.Unlock()
	if known == nil {
		return nil
	}
	noted := *known
	noted.Members, noted.Receipts = map[string]member{}, nil
	if noted.AtMostOnce {
		noted.Subscriptions = nil // a lost one must begin at the end, as no event may come again
	}
	data, err := json.Marshal(noted)
	if err != nil {
		return err
	}
	s := q.store
	return s.DB.OnPool(ctx).Exec("SaveRecord", s.layout.name, s.backup.localID(known.id), string(data))
}
