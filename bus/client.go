package bus

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

const (
	defaultMaxBacklog = 1 << 20
	maxWorkers        = 10_000
)

var errNilClient = errors.New("bus: the client is nil; get one from Bus.NewClient or Bus.Register, and check its error")

// ClientOptions is a client's policy. Zero values are the defaults.
type ClientOptions struct {
	// Workers is how many handlers may run at once, each for another key. The
	// default is 1, and the limit 10,000.
	Workers int
	// MaxBacklog bounds the client's queue, held events and dead letters
	// included. The default is 1<<20 events.
	MaxBacklog int
	// Timeout ends the context of each attempt. The default is none.
	Timeout time.Duration
	// Retry says how often and when a failed event is tried again.
	Retry Retry
	// AtMostOnce gives each event one attempt, and drops it if that fails. A
	// full queue makes no publisher wait: it drops the newest event, or on
	// JetStream the oldest. Dropped events are counted.
	AtMostOnce bool
	// PerProcess gives each process every event from its own subscription on, as to clear a
	// local cache, where replicas would otherwise share them. The queue is in memory, and ends
	// with the process. A full one makes no publisher wait: it drops the newest event. An event
	// that has failed its last attempt is dropped too. Dropped events are counted.
	//
	// Nothing is stored for such a client, so it cannot use [Once], [SubscribeTx] or [FromOldest].
	PerProcess bool
}

func (o ClientOptions) withDefaults() (ClientOptions, error) {
	switch {
	case o.Workers < 0 || o.Workers > maxWorkers:
		return o, fmt.Errorf("option Workers is %d; use 1 to %d", o.Workers, maxWorkers)
	case o.MaxBacklog < 0:
		return o, fmt.Errorf("option MaxBacklog is %d; use a positive number", o.MaxBacklog)
	case o.Timeout < 0:
		return o, fmt.Errorf("option Timeout is %v; use a positive time, or zero for none", o.Timeout)
	case o.AtMostOnce && o.Retry.Attempts != 0 && o.Retry.Attempts != 1:
		return o, errors.New("option AtMostOnce allows one attempt; remove it or Retry.Attempts")
	}
	o.Workers = cmp.Or(o.Workers, 1)
	o.MaxBacklog = cmp.Or(o.MaxBacklog, defaultMaxBacklog)
	var err error
	o.Retry, err = o.Retry.withDefaults()
	return o, err
}

// Client is one name, one queue and one failure policy on a bus.
type Client struct {
	bus       *Bus
	name      string
	options   ClientOptions
	manifest  *Manifest // nil unless it is a module
	placement placement
	queue     driver.Queue

	retried atomic.Uint64
	dropped *atomic.Uint64
	grouped atomic.Uint64 // events handled with the first of their group, which workers count
	paces   paces

	probing     atomic.Bool // see Stats.Probing
	owesWarning atomic.Bool // the log does not say so yet

	changing sync.Mutex // keeps the store's subscriptions in step with these

	// Guarded by bus.mu.
	publishes  map[string]manifest.Publication
	subscribes map[string]*Subscription
	workers    []*worker
}

// NewClient adds a client without a manifest. Its name must be unique on the
// bus; on a durable store, it is what ties the client to its stored queue.
func (b *Bus) NewClient(name string, options ClientOptions) (*Client, error) {
	c := &Client{bus: b, name: name}
	if err := c.configure(options); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.checkClient(c); err != nil {
		return nil, err
	}
	if err := b.addClient(c); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Client) configure(options ClientOptions) (err error) {
	c.publishes, c.subscribes = map[string]manifest.Publication{}, map[string]*Subscription{}
	c.options, err = options.withDefaults()
	if err != nil {
		return fmt.Errorf("bus: %s: %w", c.title(), err)
	}
	return nil
}

// addClient needs b.mu.
func (b *Bus) addClient(c *Client) (err error) {
	c.dropped = b.drops.of(c.name)
	described := driver.Client{
		Name:        c.name,
		FormerNames: c.formerNames(),
		Workers:     c.options.Workers,
		MaxBacklog:  c.options.MaxBacklog,
		AtMostOnce:  c.options.AtMostOnce,
		PerProcess:  c.options.PerProcess,
		Dropped:     func(n int) { c.dropped.Add(uint64(n)) },
		Probing:     c.setProbing,
	}
	if !c.offWithoutStore() {
		described.Elsewhere, described.Off = c.placement != here, c.placement == off
	}
	c.queue, err = b.store.Queue(described)
	if err != nil {
		return err
	}
	b.clients[c.name] = c
	for _, name := range c.formerNames() {
		b.renamed[name] = c
	}
	return nil
}

// removeClient frees the client's names. It needs b.mu.
func (b *Bus) removeClient(c *Client) {
	delete(b.clients, c.name)
	for _, name := range c.formerNames() {
		delete(b.renamed, name)
	}
}

// title is how errors speak of the client.
func (c *Client) title() string {
	if c.manifest != nil {
		return fmt.Sprintf("module %q", c.name)
	}
	return fmt.Sprintf("client %q", c.name)
}

func (c *Client) formerNames() []string {
	if c.manifest == nil {
		return nil
	}
	return c.manifest.about.FormerNames
}

// describe needs bus.mu.
func (c *Client) describe() manifest.Module {
	m := manifest.Module{Name: c.name, FormerNames: c.formerNames(), Absent: c.placement != here}
	for _, topic := range slices.Sorted(maps.Keys(c.publishes)) {
		m.Publishes = append(m.Publishes, c.publishes[topic])
	}
	if c.placement == off {
		return m // or the console would show it waiting for events that pass it by
	}
	for _, s := range c.sortedSubscriptions() {
		m.Subscribes = append(m.Subscribes, s.about)
	}
	return m
}

// sortedSubscriptions needs bus.mu.
func (c *Client) sortedSubscriptions() []*Subscription {
	return slices.SortedFunc(maps.Values(c.subscribes), func(x, y *Subscription) int {
		return cmp.Compare(x.about.Name, y.about.Name)
	})
}

// startWorkers starts the workers once the client is ready for them. It needs bus.mu.
func (c *Client) startWorkers() {
	b := c.bus
	if !b.started || b.stopping.Load() || c.workers != nil || c.placement != here || len(c.subscribes) == 0 || c.checkBound() != nil {
		return
	}
	for range c.options.Workers {
		w := &worker{client: c, source: c.queue.Worker()}
		c.workers = append(c.workers, w)
		b.workers.Add(1)
		go w.run()
	}
}
