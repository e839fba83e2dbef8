package memory

import (
	"context"
	"math"
	"strconv"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// readAhead is small, as a message takes more memory than its place in a span.
const readAhead = 1024

// Ref is the store's record of a message.
type Ref struct{ dead bool }

// consumer is the dispatch.Consumer of a client with several workers.
type consumer struct {
	queue      *Queue
	dispatcher *dispatch.Dispatcher[Ref]
	paused     bool               // as the dispatcher was last told
	endFetch   context.CancelFunc // nil until the dispatcher runs
}

func newConsumer(q *Queue) *consumer {
	c := &consumer{queue: q}
	c.dispatcher = dispatch.New(c, dispatch.Options[Ref]{
		Client: q.client, Clock: q.store.options.Clock, Finished: c.finished,
		ReadAhead: dispatch.ReadAhead{Messages: readAhead, Bytes: math.MaxInt, Elastic: true},
	})
	return c
}

// Fetch hands the messages over itself, so that an Unsubscribe finds each either in the queue or in the dispatcher.
func (c *consumer) Fetch(context.Context, dispatch.Request) (dispatch.Batch[Ref], error) {
	q := c.queue
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	for n := 0; n < pageRows && !q.waiting.empty(); {
		n += c.handOverSpan()
	}
	return dispatch.Batch[Ref]{More: !q.waiting.empty()}, nil
}

// handOverSpan moves the queue's first span to the dispatcher, and returns its size. It needs Store.mu.
func (c *consumer) handOverSpan() int {
	q, s := c.queue, c.queue.store
	first := q.waiting.take(q.waiting.spans.first().size())
	messages := make([]dispatch.Message[Ref], first.size())
	for i := range messages {
		e, m := first.at(i), &messages[i]
		s.lastSeq++
		m.Event, m.Subscription, m.Seq, m.OrderKey = e.event, e.subscription, s.lastSeq, e.event.Key
		if s.options.Manual {
			m.OrderKey = "key " + m.OrderKey
			// A delayed or redriven event has given up its place, so the caller may run it at any time.
			if e.event.Delayed() || first.redriven() {
				m.OrderKey = strconv.FormatInt(m.Seq, 10)
			}
		}
	}
	c.dispatcher.Add(messages)
	return len(messages)
}

// Settle releases an outcome's events whatever its action, which lets the fake bus repeat a delivery that succeeded.
func (c *consumer) Settle(_ context.Context, settlements []dispatch.Settlement[Ref]) error {
	s := c.queue.store
	for i := range settlements {
		each := &settlements[i]
		if err := s.releaseFromHandler(each.Events); err != nil {
			return err
		}
		if each.Action == driver.GiveUp {
			s.mu.Lock()
			c.queue.addDeadLetter(each.Event, each.Attempts+1, each.Failure)
			each.Ref.dead = true
			s.mu.Unlock()
		}
	}
	return nil
}

func (c *consumer) finished(m *dispatch.Message[Ref]) {
	c.queue.store.mu.Lock()
	defer c.queue.store.mu.Unlock()
	c.queue.finish(m.Event, m.Ref.dead)
}

func (c *consumer) newWorker() driver.Worker {
	if s := c.queue.store; c.endFetch == nil && !s.closed {
		var ctx context.Context
		ctx, c.endFetch = context.WithCancel(context.Background())
		s.goroutines.Go(func() { c.dispatcher.Run(ctx) })
	}
	return c.dispatcher.NewWorker()
}

func (c *consumer) wake() {
	q := c.queue
	if c.paused != q.paused {
		c.paused = q.paused
		c.dispatcher.SetPaused(q.paused)
	}
	for q.store.options.Manual && !q.waiting.empty() {
		c.handOverSpan()
	}
	c.dispatcher.Wake()
}

func (c *consumer) reclaim() {}

func (c *consumer) firsts() []*driver.Event { return eventsOf(c.dispatcher.Firsts()) }

func (c *consumer) drop(subscription *driver.Subscription) []*driver.Event {
	return eventsOf(c.dispatcher.DeleteFunc(func(m *dispatch.Message[Ref]) bool { return subscription == nil || m.Subscription == subscription }))
}

func (c *consumer) stop() {
	c.dispatcher.Stop()
	if c.endFetch != nil {
		c.endFetch()
	}
}

func eventsOf(messages []*dispatch.Message[Ref]) (events []*driver.Event) {
	for _, m := range messages {
		if !m.Ref.dead {
			events = append(events, m.Event)
		}
	}
	return events
}
