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
	// These count this process's writes that change the account. From them,
	// countBacklogs learns how many its snapshot may or may not have included.
	changesBegun, changesEnded int

	queue *queue // nil unless it subscribes in this process

	orphans map[string]*orphan // by topic
}

// record is a client as the database has it, with its subscriptions and members.
type record struct {
	id, revision       int64
	name               string
	formerNames        string // with commas between
	maxBacklog         int
	atMostOnce, paused bool
	off                bool             // see off.go
	subscriptions      map[string]int64 // their ids, by topic
	members            []member         // in order of lease
}

// member is what one process has stored about its part in a client.
type member struct {
	client, lease int64
	topics        string     // those that it subscribes to, sorted, with commas between
	elsewhere     bool       // it declares the topics, but their handlers run in another process
	runs          bool       // it has workers
	parts         partitions // those that it claims
	live          bool       // its lease has not expired
}

func (m member) declares(topic string) bool {
	return m.topics == driver.AllTopics || slices.Contains(strings.Split(m.topics, ","), topic)
}

func readRecords(tx sqldb.Session) (map[int64]*record, error) {
	return queryRecords(tx, "ReadClients", "ReadMembers")
}

// readRecord is readRecords for one client.
func readRecord(tx sqldb.Session, id int64) (map[int64]*record, error) {
	return queryRecords(tx, "ReadClient", "ReadClientMembers", id)
}

func queryRecords(tx sqldb.Session, clients, members sqldb.Query, args ...any) (map[int64]*record, error) {
	records := map[int64]*record{}
	err := tx.Each(func(rows driver.Rows) error {
		r := &record{subscriptions: map[string]int64{}}
		var id sql.NullInt64
		var topic sql.NullString
		if err := rows.Scan(&r.id, &r.revision, &r.name, &r.formerNames, &r.maxBacklog, &r.atMostOnce, &r.paused, &r.off, &id, &topic); err != nil {
			return err
		}
		if records[r.id] == nil {
			records[r.id] = r
		}
		if id.Valid {
			records[r.id].subscriptions[topic.String] = id.Int64
		}
		return nil
	}, clients, args...)
	if err != nil {
		return nil, err
	}
	return records, tx.Each(func(rows driver.Rows) error {
		var m member
		var parts int64
		err := rows.Scan(&m.client, &m.lease, &m.topics, &m.elsewhere, &m.runs, &parts, &m.live)
		m.parts = partitions(parts)
		if r := records[m.client]; r != nil {
			r.members = append(r.members, m)
		}
		return err
	}, members, args...)
}

// applyRevision reloads the queue if its stored client has changed, and passes
// the client's pause on to the dispatcher. It needs store.mu.
func (q *queue) applyRevision(revision int64, paused bool) {
	if revision > q.stored.revision {
		q.stored.revision, q.stored.paused = revision, paused
		q.dispatcher.Reload()
	}
	q.dispatcher.SetPaused(q.stored.paused)
}

// setClients replaces what the process knows of the stored clients.
func (s *store) setClients(records map[int64]*record) {
	s.mu.Lock()
	for id, c := range s.clients {
		if records[id] == nil {
			delete(s.clients, id)
			s.indexSubscriptions(c, nil)
			c.account.Freed.Notify() // a publisher may be waiting at its full backlog
		}
	}
	s.mu.Unlock()
	s.updateClients(records)
}

// updateClients is setClients for some of the clients.
func (s *store) updateClients(records map[int64]*record) {
	s.mu.Lock()
	skipped := map[string][]string{}
	for id, r := range records {
		c := s.clients[id]
		if c == nil {
			c = &client{}
			s.clients[id] = c
		}
		c.queue = s.queueOf(id)
		if c.queue != nil {
			c.queue.stored = c
			c.queue.applyRevision(r.revision, r.paused)
			r.revision, r.paused = c.revision, c.paused // a fetch may have seen a later revision
		}
		if r.off && !c.off {
			c.account.Freed.Notify() // as above
		}
		s.indexSubscriptions(c, r.subscriptions)
		c.record = *r
		c.account.Name, c.account.Limit, c.account.DropsWhenFull = r.name, r.maxBacklog, r.atMostOnce
		topics := c.updateOrphans(s.started && !s.closed())
		if topics != nil && !c.off {
			skipped[c.name] = topics
		}
		c.account.Orphaned = slices.DeleteFunc(c.orphaned(c.queue), func(topic string) bool { return !c.takesCapacity(topic) })
	}
	s.topics.Refresh()
	s.mu.Unlock()
	for name, topics := range skipped {
		s.Log.Warn("no running process handles these stored subscriptions; their events are kept until one does, or until Forget",
			"client", name, "orphaned", topics)
	}
}

// indexSubscriptions updates s.subscribers for a client that is about to get these subscriptions. It needs s.mu.
func (s *store) indexSubscriptions(c *client, subscriptions map[string]int64) {
	for topic := range c.subscriptions {
		if _, kept := subscriptions[topic]; kept {
			continue
		}
		s.subscribers[topic] = slices.DeleteFunc(s.subscribers[topic], func(other *client) bool { return other == c })
		if len(s.subscribers[topic]) == 0 {
			delete(s.subscribers, topic)
		}
	}
	for topic := range subscriptions {
		if _, had := c.subscriptions[topic]; had {
			continue
		}
		s.subscribers[topic] = append(s.subscribers[topic], c)
		if c.queue != nil {
			c.queue.dispatcher.Wake() // the topic's events have not woken it so far
		}
	}
}

// subscribersOf returns the stored clients that get the topic's events. It needs s.mu.
func (s *store) subscribersOf(topic string) []*client {
	clients := slices.Clip(s.subscribers[topic])
	for _, c := range s.subscribers[driver.AllTopics] {
		if _, listed := c.subscriptions[topic]; !listed {
			clients = append(clients, c)
		}
	}
	return clients
}

// queueOf returns this process's queue for a stored client, or nil. It needs s.mu.
func (s *store) queueOf(id int64) *queue { return s.queuesByID[id] }

// setID records which stored client the queue is. It needs store.mu.
func (q *queue) setID(id int64) {
	byID := q.store.queuesByID
	if byID[q.id] == q { // after a failover, another queue may already have taken its former id
		delete(byID, q.id)
	}
	q.id, byID[id] = id, q
}
