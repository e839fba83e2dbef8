package memory

import (
	"context"
	"strconv"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Ref records what has become of a message. Store.mu guards it.
type Ref struct {
	position int64 // in Queue.retrying, or zero
	dead     bool
}

type message = dispatch.Message[Ref]

// consumer is the dispatch.Consumer of a client with several workers.
//
// A message that it has handed over is gone from the queue, so the dispatcher
// must never reload. It does not, as Settle fails only once delivery has ended.
type consumer struct {
	queue      *Queue
	dispatcher *dispatch.Dispatcher[Ref]
	paused     bool // as the dispatcher was last told

	// handed counts each key's messages in the dispatcher, which are at most one group.
	// overflow has the key's further entries, which are handed over as those leave.
	// So a backlog behind a slow key stays in spans, a tenth the size of messages.
	handed   map[string]int
	overflow map[string]*spanQueue
	// perKey is the client's largest group, for entries of any topic: a batch that waits must see what is behind it.
	perKey int

	spare []*message // finished ones, up to a batch, so that a delivery allocates nothing
}

func newConsumer(q *Queue) *consumer {
	c := &consumer{queue: q, handed: map[string]int{}, overflow: map[string]*spanQueue{}}
	c.dispatcher = dispatch.New(c, dispatch.Options[Ref]{
		Client: q.client, Clock: q.store.options.Clock, Finished: c.finished, ReadAhead: dispatch.ReadAhead{OnDemand: true},
		InOrder: q.client.Workers == 1, // as under the fake bus it stands in for a soloWorker
	})
	return c
}

// Fetch hands the messages over itself, so that an Unsubscribe finds each either in the queue or in the dispatcher.
func (c *consumer) Fetch(context.Context, dispatch.Request) (dispatch.Batch[Ref], error) {
	q := c.queue
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	messages := make([]*message, 0, pageRows)
	for n := 0; n < pageRows && !q.waiting.empty(); n++ {
		one := q.waiting.take(1)
		key := one.at(0).event.Key
		if c.overflow[key] == nil && !c.hasRoomFor(key) {
			c.overflow[key] = &spanQueue{}
		}
		if c.overflow[key] != nil {
			c.overflow[key].push(one)
		} else {
			messages = append(messages, c.newMessage(one))
		}
	}
	c.dispatcher.Add(messages...)
	return dispatch.Batch[Ref]{More: !q.waiting.empty()}, nil
}

// hasRoomFor needs Store.mu.
func (c *consumer) hasRoomFor(key string) bool {
	return c.handed[key] < max(c.perKey, 1)
}

// replace follows a message that has left the dispatcher, and hands over its key's next entries. It needs Store.mu.
func (c *consumer) replace(left *message) {
	key := left.Event.Key
	c.handed[key]--
	if c.handed[key] == 0 {
		delete(c.handed, key)
	}
	entries := c.overflow[key]
	if entries == nil {
		return
	}
	for !entries.empty() && c.hasRoomFor(key) {
		c.dispatcher.Add(c.newMessage(entries.take(1)))
	}
	if entries.empty() {
		delete(c.overflow, key)
	}
}

// newMessage makes the message for a span of one entry. It needs Store.mu.
func (c *consumer) newMessage(one span) *message {
	s, e := c.queue.store, one.at(0)
	s.lastSeq++
	c.handed[e.event.Key]++
	c.perKey = max(c.perKey, e.subscription.GroupSize())
	var m *message
	if last := len(c.spare) - 1; last >= 0 {
		m, c.spare = c.spare[last], c.spare[:last]
	} else {
		m = new(message)
	}
	*m = message{Event: e.event, Subscription: e.subscription, Seq: s.lastSeq, OrderKey: e.event.Key}
	if s.options.Manual {
		m.OrderKey = "key " + m.OrderKey
		// A delayed or redriven event has given up its place, so the caller may run it at any time.
		if e.event.Delayed() || one.redriven() {
			m.OrderKey = strconv.FormatInt(m.Seq, 10)
		}
	}
	return m
}

// Settle releases an outcome's events whatever its action, which lets the fake bus repeat a delivery that succeeded.
func (c *consumer) Settle(_ context.Context, settlements []dispatch.Settlement[Ref]) error {
	s := c.queue.store
	for i := range settlements {
		each := &settlements[i]
		if err := s.releaseFromHandler(each.Events); err != nil {
			return err
		}
		if each.Action != driver.Ack {
			c.recordFailure(each)
		}
	}
	return nil
}

func (c *consumer) recordFailure(failed *dispatch.Settlement[Ref]) {
	q := c.queue
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	switch {
	case failed.Ref.dead: // an operator has given it up during the attempt
	case failed.Action == driver.GiveUp:
		q.addDeadLetter(failed.Event, failed.Attempts+1, failed.Failure)
		q.retrying.remove(failed.Ref.position)
		failed.Ref.dead = true
	case failed.Action == driver.Retry, failed.Action == driver.Snooze:
		failed.Ref.position = q.retrying.record(failed.Ref.position, failed.Event, failed.Attempts, failed.Outcome, failed.RetryAt)
	}
}

func (c *consumer) finished(m *message) {
	c.queue.store.mu.Lock()
	defer c.queue.store.mu.Unlock()
	c.replace(m)
	// GiveUp cannot mark a message that has already left the dispatcher, but it takes it off the list.
	givenUp := m.Ref.position != 0 && c.queue.retrying.at(m.Ref.position) == nil
	c.queue.finish(m.Event, m.Ref.dead || givenUp)
	c.queue.retrying.remove(m.Ref.position)
	if len(c.spare) < pageRows && !c.queue.store.options.Manual { // the fake tells messages apart by their address
		*m = message{}
		c.spare = append(c.spare, m)
	}
}

func (c *consumer) newWorker() driver.Worker { return c.dispatcher.NewWorker() }

func (c *consumer) wake() {
	q := c.queue
	if c.paused != q.paused {
		c.paused = q.paused
		c.dispatcher.SetPaused(q.paused)
	}
	if !q.store.options.Manual {
		c.dispatcher.Wake()
		return
	}
	for !q.waiting.empty() {
		c.dispatcher.Add(c.newMessage(q.waiting.take(1)))
	}
}

func (c *consumer) reclaim() {}

func (c *consumer) firsts() (events []*driver.Event) {
	for _, m := range c.dispatcher.Firsts() {
		if !m.Ref.dead {
			events = append(events, m.Event)
		}
	}
	return events
}

func (c *consumer) drop(subscription *driver.Subscription) (dropped []*driver.Event) {
	for _, entries := range c.overflow {
		dropped = append(dropped, entries.remove(subscription)...)
	}
	c.queue.client.Dropped(len(dropped))
	removed := c.dispatcher.DeleteFunc(func(m *message) bool { return subscription == nil || m.Subscription == subscription })
	for _, m := range removed {
		c.replace(m)
		c.queue.retrying.remove(m.Ref.position)
		dropped = append(dropped, m.Event)
	}
	return dropped
}

func (c *consumer) retryNow(positions map[int64]bool) {
	c.dispatcher.RetryNow(func(m *message) bool { return positions[m.Ref.position] })
}

func (c *consumer) giveUp(positions map[int64]bool) {
	for _, m := range c.dispatcher.Withdraw(func(m *message) bool { return positions[m.Ref.position] }) {
		c.replace(m)
		c.queue.finish(m.Event, true)
	}
	for _, running := range c.dispatcher.Running() {
		running.Ref.dead = running.Ref.dead || positions[running.Ref.position]
	}
}

func (c *consumer) stop() { c.dispatcher.Stop() }
