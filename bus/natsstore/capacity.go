package natsstore

import (
	"context"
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
//
// Publishing a topic has only that topic's subscribers counted, so other clients cost it nothing.
type capacity struct {
	store *store

	mu            sync.Mutex           // guards the rest
	clients       map[string]*estimate // by the ID of their record
	topics        backlog.Topics
	counts        map[string]*topicCount // by topic
	reserved      int                    // events that are reserved and not yet sent
	sent          map[string]int         // by topic, all that were ever sent; a count may miss those sent during it
	changes       int                    // rises with each change of reserved
	invalidatedAt time.Time
}

// estimate is a client's account, with the subscriptions that count against it.
type estimate struct {
	backlog.Account
	subscriptions subscriptionList
	version       int       // of the record that was counted
	countedAt     time.Time // when that count began
	askedAt       time.Time // when the latest count began, which may still run
}

// topicCount is the latest count of one topic's subscribers that has ended, even if it failed.
type topicCount struct {
	began, ended time.Time
	changes      int // capacity.changes when it began
	failed       bool
	next         chan struct{} // nil unless another count runs, whose end closes it
}

func newCapacity(s *store) *capacity {
	c := &capacity{store: s, clients: map[string]*estimate{}, counts: map[string]*topicCount{}, sent: map[string]int{}}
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
	latest := c.counts[e.Topic]
	if latest == nil {
		latest = &topicCount{}
		c.counts[e.Topic] = latest
	}
	check := func() error {
		_, err := c.topics.Get(e.Topic).Check(fromHandler)
		return err
	}
	invalidatedAt := c.invalidatedAt
	mustCount := func() bool {
		// The accounts may be too high: events may be handled by now, or counted twice.
		inexact := latest.changes != c.changes || time.Since(latest.ended) > recountAfter
		return latest.began.Before(invalidatedAt) || inexact && check() != nil
	}
	// The caller may have a transaction open, so use the old count if the server is slow. The new one goes on, for the next caller.
	limit := recountLimit
	if check() != nil && !latest.failed {
		limit = refusalLimit // a wrong refusal would cost the caller its whole transaction
	}
	deadline := time.Now().Add(limit)
	for i, inTime := 0, true; i < maxRecounts && inTime && mustCount(); i++ {
		done := c.startCount(e.Topic)
		c.mu.Unlock()
		inTime = notify.Wait(ctx, done, time.Until(deadline))
		c.mu.Lock()
	}
	if time.Since(latest.ended) > countEvery {
		c.startCount(e.Topic)
	}
	err := check()
	if err == nil {
		c.reserveLocked(e, 1)
	}
	return err
}

// startCount counts the topic's subscribers in the background, unless that is under way. It needs c.mu.
func (c *capacity) startCount(topic string) (done <-chan struct{}) {
	latest := c.counts[topic]
	if latest.next != nil {
		return latest.next
	}
	began, changes := time.Now(), c.changes
	latest.next = make(chan struct{})
	c.store.Go(func(ctx context.Context) {
		err := c.countSubscribers(ctx, topic)
		c.warn(err)
		c.mu.Lock()
		defer c.mu.Unlock()
		close(latest.next)
		*latest = topicCount{began: began, ended: time.Now(), changes: changes, failed: err != nil}
	})
	return latest.next
}

func (c *capacity) warn(err error) {
	c.store.warn("backlogs cannot be read, so MaxBacklog goes by old figures", err)
}

// reserveUnchecked adds one reservation for each event, whatever the limits, or removes one if n is -1.
func (c *capacity) reserveUnchecked(n int, events ...*driver.Event) {
	for _, e := range events {
		c.mu.Lock()
		c.reserveLocked(e, n)
		c.mu.Unlock()
	}
}

// takesCapacity is false for a delayed event, which takes none until it is due.
func takesCapacity(e *driver.Event) bool { return !e.Delayed() && !e.Cancels() }

func (c *capacity) reserveLocked(e *driver.Event, n int) {
	if takesCapacity(e) {
		c.topics.Get(e.Topic).Reserve(n)
		c.reserved += n
		c.changes++
	}
}

// markSent turns the reservations of events that JetStream has taken into queued events.
func (c *capacity) markSent(topic string, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, account := range c.topics.Get(topic).Accounts() {
		account.Queued += n
	}
	c.topics.Get(topic).Unreserve(n)
	c.sent[topic] += n
	c.reserved -= n
	c.changes++
}

// assumeEmpty opens an empty account for a client whose backlog cannot be read yet, so that its limit applies during the outage.
func (c *capacity) assumeEmpty(client driver.Client, subscriptions []*driver.Subscription) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clients[client.Name] == nil {
		c.clients[client.Name] = &estimate{Account: backlog.Account{Name: client.Name, Limit: client.MaxBacklog, DropsWhenFull: client.AtMostOnce}}
	}
	assumed := c.clients[client.Name]
	for _, s := range subscriptions {
		assumed.subscriptions = append(assumed.subscriptions, subscription{Topic: s.Topic})
	}
	c.topics.Refresh()
}

// invalidate makes the next publisher of each topic wait for a new count.
func (c *capacity) invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.invalidatedAt = time.Now()
}

// clientChanged counts a client whose subscriptions have changed. It does so now, as NATS may be down by the first Publish.
func (c *capacity) clientChanged(ctx context.Context, id string) {
	c.invalidate()
	c.warn(c.count(ctx, []string{id}))
}
