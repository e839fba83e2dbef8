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

// read returns the client's record and its message, or a blank record and nil.
// The record includes what the server has lost and this process or its database remembers.
func (s *store) read(ctx context.Context, id string) (*record, *storedMessage, error) {
	known := s.knownRecord(id) // first, or it could be later than the message
	m, err := s.server.get(ctx, s.layout.clients(), query{Last: s.layout.subject("client", id)})
	if err != nil {
		return nil, nil, err
	}
	r := &record{id: id, Names: []string{id}, Members: map[string]member{}, Partitions: make([]progress, s.layout.partitions)}
	if m != nil && (!r.decode(m.Data) || len(r.Partitions) != s.layout.partitions) {
		return nil, nil, fmt.Errorf("natsstore: the message on %q is no record of a client; restore stream %q from a backup", m.Subject, s.layout.clients())
	}
	if m != nil {
		r.seq = m.Seq
	}
	if known == nil {
		known = s.backedUpRecord(r)
	}
	if known != nil {
		r = restore(r, known)
	}
	return r, m, nil
}

// update stores a change to the record, and makes it again if another came first.
func (s *store) update(ctx context.Context, id string, change func(*record) error) (*record, error) {
	for try := 1; ; try++ {
		r, m, err := s.read(ctx, id)
		if err != nil {
			return nil, err
		}
		if m == nil {
			m = &storedMessage{}
		}
		if m.Seq == 0 && r.Version == 0 {
			r.Made = time.Now().UTC()
		}
		if err := change(r); err != nil {
			return nil, err
		}
		data, err := json.Marshal(r)
		if err != nil || bytes.Equal(data, m.Data) {
			return r, err
		}
		stored, err := s.server.replace(ctx, s.layout.subject("client", id), m.Seq, nats.Header{}, data)
		if err != nil {
			return nil, fmt.Errorf("natsstore: storing the state of %q: %w", r.name(), err)
		}
		if stored && r.wentBack {
			s.Log.Error("natsstore: the server has lost the latest record of a client, and this process has stored it again", "client", r.name())
		}
		if stored {
			return r, nil
		}
		notify.Sleep(ctx, rand.N(time.Millisecond*time.Duration(min(try, 50))))
	}
}

// announce is update for a change that must be in force when it returns: it
// waits until the processes that work for the client have seen it.
func (s *store) announce(ctx context.Context, id string, change func(*record) error) error {
	r, err := s.update(ctx, id, func(r *record) error {
		r.Version++
		return change(r)
	})
	if err != nil {
		return err
	}
	s.awaitSeen(ctx, r)
	return nil
}

// awaitSeen cannot fail: the record is stored, so whoever does not answer in time sees it later.
func (s *store) awaitSeen(ctx context.Context, r *record) {
	id, version := r.id, r.Version
	s.notifyMembers(id)
	ctx, cancel := context.WithTimeout(ctx, announceWait)
	defer cancel()
	if q := s.queueOf(id); q != nil {
		_ = q.sync(ctx)
	}
	behind := func(m member) bool { return m.Works && m.Seen < version }
	for pause := time.Millisecond; slices.ContainsFunc(slices.Collect(maps.Values(r.Members)), behind); pause *= 2 {
		notify.Sleep(ctx, pause)
		var err error
		if r, _, err = s.read(ctx, id); err != nil {
			return
		}
	}
}

// notifyMembers tells the client's members to read its record now. If it is lost, they do so at their next beat.
func (s *store) notifyMembers(id string) {
	_ = s.server.conn.Publish(s.layout.subject("changed", id), nil)
}

// listClients returns the records of all clients.
func (s *store) listClients(ctx context.Context) (all []*record, err error) {
	a, err := s.server.ask(ctx, "INFO", s.layout.clients(), query{Subjects: ">"})
	if err != nil {
		return nil, err
	}
	ids := map[string]bool{}
	for subject := range a.State.Subjects {
		ids[nameIn(subject)] = true
	}
	for _, q := range s.allQueues() {
		ids[q.recordID()] = true // the server may have lost it
	}
	delete(ids, "")
	for _, id := range slices.Sorted(maps.Keys(ids)) {
		r, err := s.current(ctx, id)
		if err != nil {
			return nil, err
		}
		all = append(all, r)
	}
	return all, nil
}

// find returns the record of the client with that name, or one of its former names.
func (s *store) find(ctx context.Context, name string) (*record, error) {
	if !driver.ValidName(name) {
		return nil, driver.ErrNoClient
	}
	blank, err := s.current(ctx, name)
	if err != nil || blank.Version > 0 {
		return blank, err
	}
	all, err := s.listClients(ctx)
	if err != nil {
		return nil, err
	}
	names, q := []string{name}, s.queueNamed(name)
	if q != nil {
		names = append(names, q.FormerNames...)
	}
	for _, name := range names {
		for _, r := range all {
			if slices.Contains(r.Names, name) {
				return r, nil
			}
		}
	}
	if q == nil {
		return nil, driver.ErrNoClient
	}
	for _, name := range names {
		if noted := s.backup.named(name); noted != nil { // the server has lost it
			return s.current(ctx, noted.id)
		}
	}
	return blank, nil
}
