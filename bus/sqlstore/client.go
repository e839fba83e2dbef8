package sqlstore

import (
	"database/sql"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// client is what this process knows of a stored client, wherever it runs.
type client struct {
	record
	account backlog.Account
	// This process's writes that change the account. A count may or may not show those that are under way.
	changesBegun, changesEnded int

	queue *queue // nil unless it subscribes in this process

	orphans map[string]*orphan // by topic
}

// record is a client's rows, as read in one go.
type record struct {
	id, revision       int64
	name               string
	maxBacklog         int
	atMostOnce, paused bool
	subscriptions      map[string]int64 // their ids, by topic
	members            []member         // in order of lease
}

// member is one process's part in a client.
type member struct {
	lease     int64
	topics    string // in order, with commas between
	elsewhere bool   // it has the manifest, and no handlers
	runs      bool   // it has workers
	parts     partitions
	live      bool
}

func (m member) declares(topic string) bool {
	return m.topics == driver.AllTopics || slices.Contains(strings.Split(m.topics, ","), topic)
}

func readRecords(tx sqldb.Session) (map[int64]*record, error) {
	records := map[int64]*record{}
	err := tx.Each(func(rows driver.Rows) error {
		r := &record{subscriptions: map[string]int64{}}
		var id sql.NullInt64
		var topic sql.NullString
		if err := rows.Scan(&r.id, &r.revision, &r.name, &r.maxBacklog, &r.atMostOnce, &r.paused, &id, &topic); err != nil {
			return err
		}
		if records[r.id] == nil {
			records[r.id] = r
		}
		if id.Valid {
			records[r.id].subscriptions[topic.String] = id.Int64
		}
		return nil
	}, "ReadClients")
	if err != nil {
		return nil, err
	}
	return records, tx.Each(func(rows driver.Rows) error {
		var id, parts int64
		var m member
		err := rows.Scan(&id, &m.lease, &m.topics, &m.elsewhere, &m.runs, &parts, &m.live)
		m.parts = partitions(parts)
		if records[id] != nil {
			records[id].members = append(records[id].members, m)
		}
		return err
	}, "ReadMembers")
}

// applyRevision makes the dispatcher read the queue afresh if the client has changed. It needs store.mu.
func (c *client) applyRevision(revision int64, paused bool) {
	changed := revision > c.revision
	if changed {
		c.revision, c.paused = revision, paused
	}
	if c.queue == nil {
		return
	}
	if changed {
		c.queue.dispatcher.Reload()
	}
	c.queue.dispatcher.SetPaused(c.paused)
}

// setClients replaces what the process knows of the stored clients.
func (s *store) setClients(records map[int64]*record) {
	s.mu.Lock()
	for id, c := range s.clients {
		if records[id] == nil {
			delete(s.clients, id)
			c.account.Freed.Notify() // a publisher may be waiting at its full backlog
		}
	}
	setAside := map[string][]string{}
	for id, r := range records {
		c := s.clients[id]
		if c == nil {
			c = &client{}
			s.clients[id] = c
		}
		c.queue = s.queueOf(id)
		if c.queue != nil {
			c.queue.stored = c
			c.applyRevision(r.revision, r.paused)
			r.revision, r.paused = c.revision, c.paused // a fetch may have seen a later one
		}
		c.record = *r
		c.account.Name, c.account.Limit, c.account.AtMostOnce = r.name, r.maxBacklog, r.atMostOnce
		if topics := c.noteOrphans(s.started && !s.closed()); topics != nil {
			setAside[c.name] = topics
		}
	}
	s.topics.Refresh()
	s.mu.Unlock()
	for name, topics := range setAside {
		s.Log.Warn("no running process handles these stored subscriptions; their events are kept until one does, or until Forget",
			"client", name, "orphaned", topics)
	}
}

// queueOf needs s.mu.
func (s *store) queueOf(id int64) *queue {
	for _, q := range s.queues {
		if q.id == id {
			return q
		}
	}
	return nil
}
