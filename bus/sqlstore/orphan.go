package sqlstore

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// orphan is a stored subscription that no live process has a handler for.
type orphan struct {
	since    time.Time
	setAside bool // its grace is over
}

// orphaned returns, in order, the stored topics that neither a live process
// nor q declares. If there is a q, it needs store.mu.
func (r *record) orphaned(q *queue) (topics []string) {
	for _, topic := range slices.Sorted(maps.Keys(r.subscriptions)) {
		declared := slices.ContainsFunc(r.members, func(m member) bool { return m.live && m.declares(topic) })
		if !declared && (q == nil || q.handlers.For(topic) == nil) {
			topics = append(topics, topic)
		}
	}
	return topics
}

// unhandled is orphaned, and also has the topics that only a process without
// the module declares. That keeps them from Forget, but takes none of their events.
func (c *client) unhandled() []string {
	r, q := c.record, c.queue
	r.members = slices.DeleteFunc(slices.Clone(r.members), func(m member) bool { return m.elsewhere })
	if q != nil && q.Elsewhere {
		q = nil
	}
	return r.orphaned(q)
}

// counts reports whether the topic's events take capacity in the client's backlog.
// Those of an orphan must not crowd out the topics that are still handled.
func (c *client) counts(topic string) bool {
	if _, ok := c.subscriptions[topic]; ok {
		return c.orphans[topic] == nil || topic == driver.AllTopics || len(c.orphans) == len(c.subscriptions)
	}
	_, all := c.subscriptions[driver.AllTopics]
	return all
}

// setAside reports whether later events may overtake those of the topic.
func (c *client) setAside(topic string) bool {
	if _, ok := c.subscriptions[topic]; !ok {
		topic = driver.AllTopics
	}
	return c.orphans[topic] != nil && c.orphans[topic].setAside
}

// noteOrphans returns the topics whose grace has just ended. It runs from the start of the bus.
func (c *client) noteOrphans(started bool) (setAside []string) {
	before := c.orphans
	c.orphans = map[string]*orphan{}
	for _, topic := range c.unhandled() {
		o := before[topic]
		delete(before, topic)
		if o == nil || !started {
			o = &orphan{since: time.Now()}
		}
		c.orphans[topic] = o
		if !o.setAside && time.Since(o.since) >= orphanGrace {
			o.setAside, setAside = true, append(setAside, topic)
		}
	}
	if c.queue != nil && len(setAside)+len(before) > 0 {
		c.queue.dispatcher.Reload()
	}
	return setAside
}

func (s *store) Forget(ctx context.Context, name string) (lost int, err error) {
	err = s.changeClient(ctx, name, func(tx sqldb.Session, id int64) error {
		records, err := readRecords(tx)
		if err != nil {
			return err
		}
		s.mu.Lock()
		q := s.queueOf(id)
		orphaned := records[id].orphaned(q)
		s.mu.Unlock()
		for _, topic := range orphaned {
			if err := tx.Exec("ForgetSubscription", id, topic); err != nil {
				return err
			}
		}
		for _, query := range []sqldb.Query{"DeleteUnsubscribedQueue", "DeleteUnsubscribedLetters"} {
			n, err := tx.Count(query, id)
			if err != nil {
				return err
			}
			lost += n
		}
		r := records[id]
		if q != nil || len(orphaned) < len(r.subscriptions) || slices.ContainsFunc(r.members, func(m member) bool { return m.live }) {
			return nil
		}
		return tx.Exec("DeleteClient", id)
	})
	if err != nil {
		return 0, err
	}
	return lost, nil
}
