package natsstore

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// readRecord returns the client's record, or a blank one with Version 0. If the
// server has lost changes that this process or its database remembers, it puts them back in.
func (s *store) readRecord(ctx context.Context, id string) (*record, error) {
	// Take the cached copy first. Taken later, it could be newer than the message, which would look like a loss.
	var known *record
	if q := s.queueOf(id); q != nil {
		known = q.cached.Load()
	}
	m, err := s.server.get(ctx, s.layout.clients(), query{Last: s.layout.subject("client", id)})
	if err != nil {
		return nil, err
	}
	r := &record{id: id, Names: []string{id}, Members: map[string]member{}, Partitions: make([]progress, s.layout.partitions)}
	if m != nil {
		r.seq, r.raw = m.Seq, m.Data
		valid := r.decode(m.Data)
		if !valid || len(r.Partitions) != s.layout.partitions {
			return nil, fmt.Errorf("natsstore: the message on %q is no record of a client; restore stream %q from a backup", m.Subject, s.layout.clients())
		}
	}
	if known == nil {
		known = s.backup.copyOf(r)
	}
	if known != nil {
		r = restore(r, known)
	}
	switch {
	case r.restored:
		r.restartHistory(known.Newest.Seq)
	case !r.History.Kept:
		r.restartHistory(0)
	}
	return r, nil
}

// currentRecord is readRecord, plus the progress that this process has not stored yet.
func (s *store) currentRecord(ctx context.Context, id string) (*record, error) {
	r, err := s.readRecord(ctx, id)
	if err == nil {
		s.addLocalProgress(r)
	}
	return r, err
}

func (s *store) addLocalProgress(r *record) {
	if q := s.queueOf(r.id); q != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.saveProgress(r)
	}
}

// updateRecord reads, changes and stores the record, and starts again if another write came first.
func (s *store) updateRecord(ctx context.Context, id string, change func(*record) error) (*record, error) {
	if r := s.takeLastWrite(id); r != nil {
		// Only a write shows whether this copy is still the latest. So after a refusal, or without a change, read after all.
		if change(r) == nil {
			result, err := s.writeRecord(ctx, r)
			if err != nil || result == written {
				return r, err
			}
		}
	}
	for pause := conflictPause; ; pause = min(pause+conflictPause, maxConflictPause) {
		r, err := s.readRecord(ctx, id)
		if err != nil {
			return nil, err
		}
		if r.seq == 0 && r.Version == 0 {
			r.Made = time.Now().UTC()
		}
		if err := change(r); err != nil {
			return nil, err
		}
		result, err := s.writeRecord(ctx, r)
		if err != nil {
			return nil, err
		}
		if result != overtaken {
			return r, nil
		}
		notify.Sleep(ctx, rand.N(pause))
	}
}

type writeResult int

const (
	unchanged writeResult = iota // there was nothing to write
	written
	overtaken // another write came first
)

// writeRecord stores the record in place of the message that it was read from.
func (s *store) writeRecord(ctx context.Context, r *record) (writeResult, error) {
	data, err := json.Marshal(r)
	if err != nil || bytes.Equal(data, r.raw) {
		return unchanged, err
	}
	began := time.Now()
	seq, err := s.server.replace(ctx, s.layout.subject("client", r.id), r.seq, nats.Header{}, data)
	unanswered := err != nil && !wasRefused(err) // if it is stored all the same, later reads may not show the loss
	if r.restored && (seq > 0 || unanswered) {
		s.Log.Error("natsstore: the server has lost the latest record of a client, and this process stores it again", "client", r.name())
	}
	if err != nil {
		return overtaken, fmt.Errorf("natsstore: storing the state of %q: %w", r.name(), err)
	}
	if seq == 0 {
		return overtaken, nil
	}
	if q := s.queueOf(r.id); q != nil && len(r.Members) == 1 {
		stored := r.clone()
		stored.seq, stored.raw, stored.restored = seq, data, false
		q.lastWrite.Store(&recordWrite{stored, began})
	}
	return written, nil
}

// recordWrite is a record as this process has stored it, while it had no other member
// whose heartbeats would replace it. The next write can start from it, and save a read.
type recordWrite struct {
	record *record
	at     time.Time
}

// takeLastWrite returns each recordWrite once, so that a write which got no answer is followed by a read.
func (s *store) takeLastWrite(id string) *record {
	q := s.queueOf(id)
	if q == nil {
		return nil
	}
	last := q.lastWrite.Swap(nil)
	if last == nil || time.Since(last.at) > lastWriteLifetime {
		return nil
	}
	return last.record
}

// announce stores a change that must be in force when the call returns, so it waits for the working members to see it.
func (s *store) announce(ctx context.Context, id string, change func(*record)) error {
	r, err := s.updateRecord(ctx, id, func(r *record) error {
		r.Version++
		change(r)
		return nil
	})
	if err == nil {
		s.awaitSeen(ctx, r)
	}
	return err
}

// awaitSeen waits until the working members have applied this version of the record. It returns
// no error, as the record is stored: a member that does not answer in time applies it later.
func (s *store) awaitSeen(ctx context.Context, r *record) {
	id, version := r.id, r.Version
	s.notifyMembers(id)
	ctx, cancel := context.WithTimeout(ctx, announceWait)
	defer cancel()
	if q := s.queueOf(id); q != nil {
		_ = q.sync(ctx)
	}
	behind := func(m member) bool { return m.Works && m.Seen < version }
	var err error
	for pause := minAnnouncePoll; err == nil && r.hasMember(behind); pause *= 2 {
		notify.Sleep(ctx, pause)
		r, err = s.readRecord(ctx, id)
	}
}

// notifyMembers asks the client's members to read its record now. If the message is lost, they do so at their next heartbeat.
func (s *store) notifyMembers(id string) {
	_ = s.server.conn.Publish(s.layout.subject("changed", id), nil)
}

// listClients returns the current records of all clients.
func (s *store) listClients(ctx context.Context) ([]*record, error) {
	ids, err := s.listClientIDs(ctx)
	if err != nil {
		return nil, err
	}
	all, err := inParallel(ctx, ids, s.currentRecord)
	if err != nil {
		return nil, err
	}
	return all, nil
}

// listClientIDs returns the IDs of all records, sorted.
func (s *store) listClientIDs(ctx context.Context) ([]string, error) {
	reply, err := s.server.api(ctx, "INFO", s.layout.clients(), query{Subjects: ">"})
	if err != nil {
		return nil, err
	}
	ids := map[string]bool{}
	for subject := range reply.State.Subjects {
		ids[nameIn(subject)] = true
	}
	for _, q := range s.allQueues() {
		ids[q.recordID()] = true // the server may have lost it
	}
	delete(ids, "")
	return slices.Sorted(maps.Keys(ids)), nil
}

// findClient returns the record of the client that has or had the name. For
// a client of this process that has never subscribed, that is a blank record.
func (s *store) findClient(ctx context.Context, name string) (*record, error) {
	if !driver.ValidName(name) {
		return nil, driver.ErrNoClient
	}
	byID, err := s.currentRecord(ctx, name)
	if err != nil || byID.Version > 0 {
		return byID, err
	}
	all, err := s.directory.list(ctx, time.Now())
	if err != nil {
		return nil, err
	}
	names, q := []string{name}, s.queueNamed(name)
	if q != nil {
		names = append(names, q.FormerNames...)
	}
	for _, name := range names {
		if i := slices.IndexFunc(all, func(r *record) bool { return slices.Contains(r.Names, name) }); i >= 0 {
			return s.currentRecord(ctx, all[i].id)
		}
	}
	if q == nil {
		return nil, driver.ErrNoClient
	}
	for _, name := range names {
		if saved := s.backup.find(name); saved != nil { // the server has lost it
			return s.currentRecord(ctx, saved.id)
		}
	}
	return byID, nil
}
