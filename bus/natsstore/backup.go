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

// A server that is restored, or loses its latest writes, has an old record of
// a client, or none. So every process that declares the client caches the latest
// record, and copies it to its database for the next start. readRecord merges
// such a copy into what the server has, and the next write stores the result.

// backup is the database's copy of what JetStream had before Open. It tells a
// loss on the server from a first start. It never changes.
type backup struct {
	partitions int       // zero if no process on this database has reached the streams
	records    []*record // each with the ID under which this database first saw it
}

func readBackup(db sqldb.Session, stream string) (b backup, err error) {
	err = db.Row("ReadStream", stream).Scan(&b.partitions)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return b, fmt.Errorf("natsstore: reading plugbus_streams: %w", err)
	}
	err = db.Each(func(rows driver.Rows) error {
		r := &record{}
		var data []byte
		if err := rows.Scan(&r.id, &data); err != nil {
			return err
		}
		if valid := r.decode(data); !valid {
			return fmt.Errorf("the row of client %q is damaged; it is a copy of what JetStream holds, so delete it", r.id)
		}
		b.records = append(b.records, r)
		return nil
	}, "ReadRecords", stream)
	if err != nil {
		return b, fmt.Errorf("natsstore: reading plugbus_records: %w", err)
	}
	return b, nil
}

// find returns the record of the client that has or had the name, or nil.
func (b backup) find(name string) (found *record) {
	for _, r := range b.records {
		if r.id == name {
			return r
		}
		if slices.Contains(r.Names, name) {
			found = r
		}
	}
	return found
}

// localID returns the ID under which this database knows a record. The two differ if
// the record of a renamed client was lost, and a process on another database created it again.
func (b backup) localID(id string) string {
	if saved := b.find(id); saved != nil {
		return saved.id
	}
	return id
}

// copyOf returns the backup of a record that was read from the server, or nil.
func (b backup) copyOf(read *record) *record {
	saved := b.find(read.id)
	if saved == nil || saved.id != read.id && read.seq == 0 {
		return nil
	}
	if len(saved.Partitions) != len(read.Partitions) { // the streams were created again
		saved = saved.clone()
		saved.Partitions = make([]progress, len(read.Partitions))
	}
	return saved
}

// keepBackingUp is the goroutine that copies each new version of the queue's record to the
// database. No caller waits for that, as the caller's own transaction may be locking the database.
func (q *queue) keepBackingUp(ctx context.Context) {
	for q.backUpNow.Wait(ctx, notify.Forever) {
		if err := q.backUp(ctx); err != nil {
			q.store.warn("a client's record is not noted in the database", err)
			notify.Sleep(ctx, backupPause)
			q.backUpNow.Send()
		}
	}
}

// backUp copies the cached record to the database, and keeps the marks of Once that it asks for.
func (q *queue) backUp(ctx context.Context) error {
	s, r := q.store, *q.cached.Load()
	if r.id == "" {
		return nil
	}
	if err := s.keepMarksOfGivenUp(ctx, &r); err != nil {
		return err
	}
	r.Members, r.Receipts, r.History = map[string]member{}, nil, history{}
	r.Partitions = slices.Clone(r.Partitions)
	for p := range r.Partitions {
		r.Partitions[p].Retry.Error = "" // the copy may outlast the event, and an error may name a person
	}
	if r.AtMostOnce {
		r.Subscriptions = nil // old cursors would repeat events, so a lost subscription starts at the end
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return s.DB.OnPool(ctx).Exec("SaveRecord", s.layout.name, s.backup.localID(r.id), string(data))
}

// restore returns the record that was read, plus what it has lost since known was stored.
func restore(read, known *record) *record {
	if !read.hasLostChangesOf(known) {
		// If only cursors have gone back, their owners store them again.
		read.restored = read.seq < known.seq
		return read
	}
	r := known.clone()
	r.id, r.seq, r.raw = read.id, read.seq, read.raw
	r.restored, r.Version = true, max(known.Version, read.Version+1)
	// A process that has started since the loss may have subscribed to more.
	for _, s := range read.Subscriptions {
		r.copySubscription(s.Topic, s, read)
	}
	return r
}

// hasLostChangesOf reports whether the record differs from known, which was
// stored before it was read, in a way that no later change explains.
func (r *record) hasLostChangesOf(known *record) bool {
	if r.Version < known.Version || r.Made.After(known.Made) {
		return true
	}
	// Subscribe and Unsubscribe raise the version, in a later message.
	changed := r.Version > known.Version && r.seq > known.seq
	for _, before := range known.Subscriptions {
		now, kept := r.Subscriptions.find(before.Topic)
		explained := changed && (!kept || now.ID > known.Version)
		if !explained && (!kept || now.Since > before.Since) {
			return true
		}
	}
	for p := range r.Partitions {
		if !changed && r.Partitions[p].Epoch < known.Partitions[p].Epoch {
			return true
		}
	}
	return false
}
