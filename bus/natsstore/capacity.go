package natsstore

import (
	"context"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// maxRecounts is how often the backlogs are counted before a refusal, if events are sent during each count.
const maxRecounts = 3

// capacity keeps the clients' backlog accounts. Each is an estimate: the latest
// count on the server, and what this process has published since. So it is an
// upper bound for one process, and learns of others' events a little late.
type capacity struct {
	store    *store
	counting notify.Mutex // held for a whole count

	mu         sync.Mutex           // guards the rest
	clients    map[string]*estimate // by the ID of their record
	topics     backlog.Topics
	reserved   int            // events admitted here and not yet sent
	sent       map[string]int // by topic, those sent since the latest count began, which may have missed them
	countedAt  time.Time
	outdated   bool // something has happened that the next publisher must see
	inexact    bool // the accounts have events that may be handled by now, or have some twice
	refreshing bool
}

// estimate is a client's account, with the subscriptions that count against it.
type estimate struct {
	backlog.Account
	*record
}

func newCapacity(s *store) *capacity {
	c := &capacity{store: s, counting: notify.NewMutex(), clients: map[string]*estimate{}, sent: map[string]int{}}
	c.topics.Subscribers = func(topic string) (accounts []*backlog.Account) {
		for _, client := range c.clients {
			if client.covers(topic) {
				accounts = append(accounts, &client.Account)
			}
		}
		return accounts
	}
	return c
}

// admit reserves capacity for the event, unless a subscriber is full even by a fresh count.
func (c *capacity) admit(ctx context.Context, e *driver.Event, fromHandler bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	check := func() error {
		_, err := c.topics.Get(e.Topic).Check(fromHandler)
		return err
	}
	age := time.Since(c.countedAt)
	if c.outdated || (c.inexact || age > recountAfter) && check() != nil {
		// The caller may hold a transaction open, so the old figures serve if the server is slow.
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

// reserve takes capacity for the event unchecked, or with -1 gives it back.
func (c *capacity) reserve(e *driver.Event, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reserveLocked(e, n)
}

func (c *capacity) reserveLocked(e *driver.Event, n int) {
	if !e.Delayed() { // that takes no capacity until it is due
		c.topics.Get(e.Topic).Reserve(n)
		c.reserved, c.inexact = c.reserved+n, true
	}
}

// arrived turns the reservations of events that JetStream has taken into queued events.
func (c *capacity) arrived(topic string, n int) {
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

// assumeEmpty bounds what is published for a client whose backlog cannot be read yet.
func (c *capacity) assumeEmpty(client driver.Client, subscriptions []*driver.Subscription) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clients[client.Name] == nil {
		c.clients[client.Name] = &estimate{backlog.Account{Name: client.Name, Limit: client.MaxBacklog, AtMostOnce: client.AtMostOnce}, &record{}}
	}
	for _, s := range subscriptions {
		c.clients[client.Name].subscribe(s.Topic, 0, false)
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
	_ = c.counting.Do(ctx, func() error { // if time runs out, the old figures serve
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
		if known := c.clients[id]; known != nil { // it remembers its reservations and its last warning
			known.record, known.Queued, known.Dead = fresh.record, fresh.Queued, fresh.Dead
			counted[id] = known
		}
		client := counted[id]
		client.Name, client.Limit = client.name(), client.MaxBacklog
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
		if r.AtMostOnce || r.MaxBacklog == 0 {
			continue
		}
		r.Subscriptions = r.takingCapacity()
		client := &estimate{backlog.Account{Queued: stored}, r}
		counted[r.id] = client
		if stored+uncounted < backlog.HighWaterMark(r.MaxBacklog) {
			continue
		}
		client.Queued, _, err = s.countQueued(ctx, r, r.Subscriptions)
		if err != nil {
			return nil, err
		}
		client.Dead, err = s.countDead(ctx, r.id)
		if err != nil {
			return nil, err
		}
	}
	return counted, nil
}
