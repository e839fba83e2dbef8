package natsstore

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// maxRecounts bounds the counts before a refusal. A count is repeated if events were sent during it, as it may then be too high.
const maxRecounts = 3

// capacity keeps the clients' backlog accounts. Each is an estimate: the latest
// count on the server, plus what this process has published since. So it is an
// upper bound if only one process publishes, and includes the events of others a little late.
type capacity struct {
	store    *store
	counting notify.Mutex // locked for a whole count

	mu         sync.Mutex           // guards the rest
	clients    map[string]*estimate // by the ID of their record
	topics     backlog.Topics
	reserved   int            // events that are reserved and not yet sent
	sent       map[string]int // by topic, those sent since the latest count began, which may have missed them
	countedAt  time.Time
	outdated   bool // see invalidate
	inexact    bool // the accounts may be too high: events may be handled by now, or counted twice
	refreshing bool // a count runs in the background
}

// estimate is a client's account, with the subscriptions that count against it.
type estimate struct {
	backlog.Account
	subscriptions subscriptionList
}

func newCapacity(s *store) *capacity {
	c := &capacity{store: s, counting: notify.NewMutex(), clients: map[string]*estimate{}, sent: map[string]int{}}
	c.topics.Subscribers = func(topic string) (accounts []*backlog.Account) {
		for _, client := range c.clients {
			if client.subscriptions.covers(topic) {
				accounts = append(accounts, &client.Account)
			}
		}
		return accounts
	}
	return c
}

// reserve reserves capacity for the event, unless a subscriber is full even after a new count.
func (c *capacity) reserve(ctx context.Context, e *driver.Event, fromHandler bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	check := func() error {
		_, err := c.topics.Get(e.Topic).Check(fromHandler)
		return err
	}
	age := time.Since(c.countedAt)
	if c.outdated || (c.inexact || age > recountAfter) && check() != nil {
		// The caller may have a transaction open, so use the old count if the server is slow.
		ctx, cancel := context.WithTimeout(ctx, recountLimit)
		defer cancel()
		for range maxRecounts {
			c.mu.Unlock()
			c.refresh(ctx)
			c.mu.Lock()
			if !c.inexact || check() == nil {
				break
			}
		}
	} else if age > countEvery && !c.refreshing {
		c.refreshing = true
		c.store.Go(func(ctx context.Context) {
			c.refresh(ctx)
			c.mu.Lock()
			defer c.mu.Unlock()
			c.refreshing = false
		})
	}
	err := check()
	if err == nil {
		c.reserveLocked(e, 1)
	}
	return err
}

// reserveUnchecked adds one reservation for each event, whatever the limits, or removes one if n is -1.
func (c *capacity) reserveUnchecked(n int, events ...*driver.Event) {
	for _, e := range events {
		c.mu.Lock()
		c.reserveLocked(e, n)
		c.mu.Unlock()
	}
}

func (c *capacity) reserveLocked(e *driver.Event, n int) {
	if !e.Delayed() { // a delayed event takes no capacity until it is due
		c.topics.Get(e.Topic).Reserve(n)
		c.reserved, c.inexact = c.reserved+n, true
	}
}

// markSent turns the reservations of events that JetStream has taken into queued events.
func (c *capacity) markSent(topic string, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addQueued(topic, n)
	c.topics.Get(topic).Unreserve(n)
	c.sent[topic] += n
	c.reserved, c.inexact = c.reserved-n, true
}

func (c *capacity) addQueued(topic string, n int) {
	for _, account := range c.topics.Get(topic).Accounts() {
		account.Queued += n
	}
}

// assumeEmpty opens an empty account for a client whose backlog cannot be read yet, so that its limit applies during the outage.
func (c *capacity) assumeEmpty(client driver.Client, subscriptions []*driver.Subscription) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clients[client.Name] == nil {
		c.clients[client.Name] = &estimate{Account: backlog.Account{Name: client.Name, Limit: client.MaxBacklog, AtMostOnce: client.AtMostOnce}}
	}
	assumed := c.clients[client.Name]
	for _, s := range subscriptions {
		assumed.subscriptions = append(assumed.subscriptions, subscription{Topic: s.Topic})
	}
	c.topics.Refresh()
}

// invalidate makes the next publisher wait for a new count.
func (c *capacity) invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outdated = true
}

// refresh counts the backlogs, or waits for another call that is doing so.
func (c *capacity) refresh(ctx context.Context) {
	asked := time.Now()
	_ = c.counting.Do(ctx, func() error { // if time runs out, the old count stays in use
		c.mu.Lock()
		fresh := c.countedAt.After(asked) && !c.outdated
		c.outdated = false
		c.mu.Unlock()
		if fresh {
			return nil
		}
		if err := c.count(ctx); err != nil {
			c.store.warn("backlogs cannot be read, so MaxBacklog goes by old figures", err)
			c.mu.Lock()
			defer c.mu.Unlock()
			c.countedAt, c.inexact = time.Now(), false
		}
		return nil
	})
}

// count replaces the estimates by a new count.
func (c *capacity) count(ctx context.Context) error {
	c.mu.Lock()
	clear(c.sent)
	c.mu.Unlock()
	counted, err := c.countOnServer(ctx)
	if err != nil {
		return err
	}

	var warnings backlog.Warnings
	defer warnings.Log(c.store.Log)
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, fresh := range counted {
		client := cmp.Or(c.clients[id], fresh) // an existing account has the reservations and the last warning
		client.Name, client.Limit, client.subscriptions = fresh.Name, fresh.Limit, fresh.subscriptions
		client.Queued, client.Dead, client.Orphaned = fresh.Queued, fresh.Dead, fresh.Orphaned
		counted[id] = client
		client.Shrunk()
		if c.store.queueOf(id) != nil {
			warnings.Take(&client.Account)
		}
	}
	c.clients = counted
	c.topics.Refresh()
	for topic, n := range c.sent {
		c.addQueued(topic, n)
	}
	c.countedAt, c.inexact = time.Now(), len(c.sent) > 0
	return nil
}

// countOnServer takes the size of the whole streams as each client's backlog,
// and spends requests on an exact count only where that is near the limit.
func (c *capacity) countOnServer(ctx context.Context) (map[string]*estimate, error) {
	s := c.store
	all, err := s.listClients(ctx)
	if err != nil {
		return nil, err
	}
	stored := 0
	for _, stream := range []string{s.layout.events(), s.layout.dead()} {
		info, err := s.server.info(ctx, stream)
		if err != nil {
			return nil, err
		}
		stored += int(info.State.Msgs)
	}
	c.mu.Lock()
	uncounted := c.reserved
	for _, n := range c.sent {
		uncounted += n
	}
	c.mu.Unlock()

	counted := map[string]*estimate{}
	for _, r := range all {
		if r.AtMostOnce || r.MaxBacklog == 0 || r.off() {
			continue
		}
		r.Subscriptions = r.limitedSubscriptions()
		client := &estimate{backlog.Account{Name: r.name(), Limit: r.MaxBacklog, Queued: stored}, r.Subscriptions}
		for _, orphan := range r.orphans() {
			if !orphan.Former { // a former name usually has no events left
				client.Orphaned = append(client.Orphaned, orphan.Topic)
			}
		}
		counted[r.id] = client
		if stored+uncounted < backlog.HighWaterMark(r.MaxBacklog) {
			continue
		}
		queued, dead, err := s.countBacklog(ctx, r)
		if err != nil {
			return nil, err
		}
		client.Queued, client.Dead = queued.messages, dead
	}
	return counted, nil
}

// limitedSubscriptions returns the subscriptions that count towards MaxBacklog. While some have a
// running handler, only those count, so that an abandoned topic cannot block the others' publishers.
func (r *record) limitedSubscriptions() subscriptionList {
	handled := r.Subscriptions.where(func(s subscription) bool {
		return !s.explicit() || r.hasMember(func(m member) bool { return m.alive() && m.handles(s.Topic) })
	})
	if !slices.ContainsFunc(handled, subscription.explicit) {
		return r.Subscriptions
	}
	return handled
}
