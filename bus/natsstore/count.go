package natsstore

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/backlog"
)

// countAll gives every client an estimate, for an outage that begins before the first Publish.
func (c *capacity) countAll(ctx context.Context) error {
	all, err := c.store.directory.list(ctx, time.Now())
	if err != nil {
		return err
	}
	var ids []string
	for _, r := range all {
		ids = append(ids, r.id)
	}
	return c.count(ctx, ids)
}

// countSubscribers counts those of the topic's subscribers that are full, or whose estimate is out of date.
func (c *capacity) countSubscribers(ctx context.Context, topic string) error {
	c.mu.Lock()
	asOf := time.Now().Add(-countEvery)
	if c.invalidatedAt.After(asOf) {
		asOf = c.invalidatedAt
	}
	c.mu.Unlock()
	all, err := c.store.directory.list(ctx, asOf)
	if err != nil {
		return err
	}
	return c.count(ctx, c.takeDue(topic, all))
}

// takeDue returns the IDs for countSubscribers. It notes that they are being counted, so that a client's other topics do not repeat that.
func (c *capacity) takeDue(topic string, all []*record) (ids []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	versions := map[string]int{}
	for id, client := range c.clients {
		if client.subscriptions.covers(topic) {
			versions[id] = client.version
		}
	}
	for _, r := range all {
		if r.Subscriptions.covers(topic) {
			versions[r.id] = r.Version
		}
	}
	for id, version := range versions {
		client := c.estimateOf(id)
		outdated := client.version < version || client.countedAt.Before(c.invalidatedAt) || time.Since(client.askedAt) > countEvery
		if client.full() || outdated {
			client.askedAt = time.Now()
			ids = append(ids, id)
		}
	}
	return ids
}

func (e *estimate) full() bool { return len(e.subscriptions) > 0 && e.Refuses(false) }

func (c *capacity) isFull(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.estimateOf(id).full()
}

// estimateOf needs c.mu.
func (c *capacity) estimateOf(id string) *estimate {
	if c.clients[id] == nil {
		c.clients[id] = &estimate{}
	}
	return c.clients[id]
}

// countStart is how things stood when a count began.
type countStart struct {
	at     time.Time
	sent   map[string]int
	stored func() (int, error) // events and dead letters of all clients, read at the first call
}

// count replaces the clients' estimates, each as soon as it is counted.
func (c *capacity) count(ctx context.Context, ids []string) error {
	c.mu.Lock()
	start := countStart{at: time.Now(), sent: maps.Clone(c.sent)}
	c.mu.Unlock()
	start.stored = sync.OnceValues(func() (int, error) { return c.store.countStored(ctx) })
	return forEach(ctx, ids, func(ctx context.Context, id string) error { return c.countClient(ctx, id, start) })
}

func (s *store) countStored(ctx context.Context) (total int, err error) {
	for _, stream := range []string{s.layout.events(), s.layout.dead()} {
		state, err := s.server.state(ctx, stream)
		if err != nil {
			return 0, err
		}
		total += int(state.Msgs)
	}
	return total, nil
}

func (c *capacity) countClient(ctx context.Context, id string, start countStart) error {
	r, err := c.store.currentRecord(ctx, id)
	if err != nil {
		return err
	}
	r.Subscriptions = r.limitedSubscriptions()
	if len(r.Subscriptions) == 0 {
		c.replace(r, 0, 0, start)
		return nil
	}
	queued, dead, err := c.boundBacklog(ctx, r, start)
	if err == nil {
		c.replace(r, queued, dead, start)
	}
	return err
}

// boundBacklog returns an upper bound of the client's backlog, which is exact near its limit. It tries the
// cheapest first: the size of the streams, then a request for each topic, then one for each topic and partition.
func (c *capacity) boundBacklog(ctx context.Context, r *record, start countStart) (queued, dead int, err error) {
	s := c.store
	nearLimit := func(size int) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return size+c.reserved+c.sentSince(start, r.Subscriptions) >= backlog.HighWaterMark(r.MaxBacklog)
	}
	// If the client was full, the streams are unlikely to be small, and a publisher may be waiting.
	if !c.isFull(r.id) {
		stored, err := start.stored()
		if err != nil || !nearLimit(stored) {
			return stored, 0, err
		}
	}

	// Events first: one that becomes a dead letter meanwhile is then counted twice, and not missed.
	bounds, err := inParallel(ctx, r.Subscriptions, func(ctx context.Context, each subscription) (messageCount, error) {
		return s.server.count(ctx, s.layout.events(), s.layout.filterAll(r.id, each), r.lowestCursor(each))
	})
	if err != nil {
		return 0, 0, err
	}
	var behind subscriptionList
	for i, bound := range bounds {
		queued += bound.messages
		if bound.messages > 0 {
			behind = append(behind, r.Subscriptions[i])
		}
	}
	letters, err := s.server.count(ctx, s.layout.dead(), s.layout.subject("dead", r.id, "*", "*"), 0)
	if err != nil || !nearLimit(queued+letters.messages) {
		return queued, letters.messages, err
	}
	exact, err := s.countQueued(ctx, r, behind)
	return exact.messages, letters.messages, err
}

// sentSince returns how many events for the subscriptions this process has sent since the count began. It needs c.mu.
func (c *capacity) sentSince(start countStart, subscriptions subscriptionList) (total int) {
	for topic, n := range c.sent {
		if n > start.sent[topic] && subscriptions.covers(topic) {
			total += n - start.sent[topic]
		}
	}
	return total
}

// replace updates the client's estimate, unless a later count has done so. Its account keeps the reservations and the last warning.
func (c *capacity) replace(r *record, queued, dead int, start countStart) {
	var warnings backlog.Warnings
	defer warnings.Log(c.store.Log)
	c.mu.Lock()
	defer c.mu.Unlock()
	client := c.estimateOf(r.id)
	if client.countedAt.After(start.at) {
		return
	}
	client.version, client.countedAt = r.Version, start.at
	client.Name, client.Limit, client.DropsWhenFull = r.name(), r.MaxBacklog, r.AtMostOnce
	client.Queued, client.Dead = queued+c.sentSince(start, r.Subscriptions), dead
	client.Orphaned = nil
	for _, orphan := range r.orphans() {
		if !orphan.Former { // a former name usually has no events left
			client.Orphaned = append(client.Orphaned, orphan.Topic)
		}
	}
	if !slices.Equal(client.subscriptions, r.Subscriptions) {
		client.subscriptions = r.Subscriptions
		c.topics.Refresh()
	}
	client.Shrunk()
	if len(r.Subscriptions) > 0 && c.store.queueOf(r.id) != nil {
		warnings.Take(&client.Account)
	}
}

// limitedSubscriptions returns the subscriptions that count towards MaxBacklog. While some have a
// running handler, only those count, so that an abandoned topic cannot block the others' publishers.
func (r *record) limitedSubscriptions() subscriptionList {
	if r.AtMostOnce || r.MaxBacklog == 0 || r.off() {
		return nil
	}
	handled := r.Subscriptions.where(func(s subscription) bool {
		return !s.explicit() || r.hasMember(func(m member) bool { return m.alive() && m.handles(s.Topic) })
	})
	if !slices.ContainsFunc(handled, subscription.explicit) {
		return r.Subscriptions
	}
	return handled
}

// lowestCursor returns the message up to which the subscription is settled in every partition.
func (r *record) lowestCursor(s subscription) uint64 {
	lowest := uint64(never)
	for p := range r.Partitions {
		lowest = min(lowest, r.Partitions[p].cursor(s))
	}
	return lowest
}
