package sqlstore

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// orphan is a stored subscription that no live process has a handler for.
type orphan struct {
	since   time.Time
	skipped bool // orphanGrace has passed, so its events no longer block their keys
}

// orphaned returns, sorted, the stored topics that neither a live process
// nor q declares. Unless q is nil, it needs store.mu.
func (r *record) orphaned(q *queue) (topics []string) {
	declared := map[string]bool{}
	for _, m := range r.members {
		for topic := range strings.SplitSeq(m.topics, ",") {
			declared[topic] = declared[topic] || m.live
		}
	}
	for topic := range r.subscriptions {
		if !declared[topic] && !declared[driver.AllTopics] && (q == nil || q.handlers.For(topic) == nil) {
			topics = append(topics, topic)
		}
	}
	slices.Sort(topics)
	return topics
}

// unhandled is like orphaned, but ignores the processes that declare a topic without
// running its handler. Their declarations protect it from Forget, but consume no events.
func (c *client) unhandled() []string {
	r, q := c.record, c.queue
	r.members = slices.DeleteFunc(slices.Clone(r.members), func(m member) bool { return m.elsewhere })
	if q != nil && q.Elsewhere {
		q = nil
	}
	return r.orphaned(q)
}

// takesCapacity reports whether the topic's events count against the client's MaxBacklog. An
// orphan's do not while other topics are handled, as they would fill the backlog and block those.
func (c *client) takesCapacity(topic string) bool {
	if c.off {
		return false
	}
	if _, ok := c.subscriptions[topic]; ok {
		return c.orphans[topic] == nil || topic == driver.AllTopics || len(c.orphans) == len(c.subscriptions)
	}
	_, all := c.subscriptions[driver.AllTopics]
	return all
}

// skips reports whether later events of a key may overtake those of the topic.
func (c *client) skips(topic string) bool {
	if _, ok := c.subscriptions[topic]; !ok {
		topic = driver.AllTopics
	}
	return c.orphans[topic] != nil && c.orphans[topic].skipped
}

// updateOrphans finds the client's orphans, and returns those that are skipped from now on. It reloads the
// queue if one is newly skipped or handled again. orphanGrace runs only once the bus has started.
func (c *client) updateOrphans(started bool) (skipped []string) {
	before := c.orphans
	c.orphans = map[string]*orphan{}
	for _, topic := range c.unhandled() {
		o := before[topic]
		delete(before, topic)
		if o == nil || !started {
			o = &orphan{since: time.Now()}
		}
		c.orphans[topic] = o
		if !o.skipped && time.Since(o.since) >= orphanGrace {
			o.skipped, skipped = true, append(skipped, topic)
		}
	}
	if c.queue != nil && len(skipped)+len(before) > 0 {
		c.queue.dispatcher.Reload()
	}
	return skipped
}

func (s *store) Forget(ctx context.Context, name string) (int, error) {
	return s.changeClient(ctx, name, func(tx sqldb.Session, id int64) (lost int, err error) {
		records, err := readRecord(tx, id)
		if err != nil {
			return 0, err
		}
		r := records[id]
		s.mu.Lock()
		q := s.queueOf(id)
		orphaned := r.orphaned(q)
		s.mu.Unlock()
		for _, topic := range orphaned {
			tx.Do("ForgetSubscription", id, topic)
		}
		running := q != nil || slices.ContainsFunc(r.members, func(m member) bool { return m.live })
		if !running && len(orphaned) == len(r.subscriptions) { // no fates are recorded, as they would go with the client
			lost = tx.Do("DeleteClientQueue", id) + tx.Do("DeleteClientLetters", id)
			tx.DeleteClient(id)
			return lost, nil
		}
		tx.Do("RecordUnsubscribedLetters", id, time.Now().UnixMicro())
		return tx.Do("DeleteUnsubscribedLetters", id) + dropUnsubscribed(tx, id), nil
	})
}
