package bustest

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/memory"
)

type message = dispatch.Message[memory.Ref]

// queue is a client's queue in memory. Its workers run only the deliveries that Deliver or Flush hands them.
type queue struct {
	*memory.Queue
	store      *store
	client     driver.Client
	source     *dispatch.Worker[memory.Ref] // one is enough, as one attempt runs at a time
	turns      chan *turn                   // to the workers; buffered, for the one turn there can be
	hasWorkers bool
}

func (s *store) Queue(client driver.Client) (driver.Queue, error) {
	local := client
	local.Elsewhere = false // the test plays that module, so its queue just stays empty
	inMemory, err := s.Store.Queue(local)
	if err != nil {
		return nil, err
	}
	q := &queue{Queue: inMemory.(*memory.Queue), store: s, client: client, turns: make(chan *turn, 1)}
	q.source = q.Dispatcher().NewWorker()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues = append(s.queues, q)
	return q, nil
}

func (q *queue) Subscribe(ctx context.Context, subscriptions ...*driver.Subscription) error {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	for _, subscription := range subscriptions {
		for _, name := range subscription.Names() {
			q.store.wanted[name] = true
		}
	}
	if q.client.Elsewhere {
		return nil
	}
	return q.Queue.Subscribe(ctx, subscriptions...)
}

func (q *queue) Worker() driver.Worker {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	q.hasWorkers = true
	return &worker{queue: q}
}

// worker implements driver.Worker.
type worker struct {
	queue *queue
	turn  *turn
}

// Next ends the previous turn. Only now has the bus counted and reported it.
func (w *worker) Next(context.Context) *driver.Delivery {
	s := w.queue.store
	if w.turn != nil {
		s.endTurn(w.turn)
		w.turn = nil
	}
	select {
	case w.turn = <-w.queue.turns:
		self := goroutine()
		s.mu.Lock()
		defer s.mu.Unlock()
		w.turn.worker = self
		return &w.turn.delivery
	case <-s.drained:
		return nil
	}
}

func (w *worker) IsOutage(context.Context, error) bool { return false }

// Extend never waits, as nothing is published meanwhile.
func (w *worker) Extend(ctx context.Context, size int) []*driver.Delivery {
	s := w.queue.store
	s.mu.Lock()
	if s.chaos != nil {
		size = s.chaos.groupSize(size)
	}
	s.mu.Unlock()
	ended, cancel := context.WithCancel(ctx)
	cancel()
	others := w.queue.source.Extend(ended, size)
	w.turn.others = len(others)
	return others
}

func (w *worker) Interrupted() bool { return w.turn.repeats || w.queue.source.Interrupted() }

func (w *worker) Yield(slow *driver.Delivery) { w.queue.source.Yield(slow) }

// Settle leaves out all waits but that of RetryAfter, and adds the turn's fault.
func (w *worker) Settle(ctx context.Context, outcome driver.Outcome) error {
	if w.turn.repeats {
		return errChaos // earlier events of its group come again, so this one must too
	}
	w.turn.snoozed = outcome.Action == driver.Snooze
	if !w.turn.snoozed {
		outcome.Wait = 0
	}
	if outcome.Action == driver.Ack && w.turn.fault == failAfterWork {
		_ = w.queue.source.Settle(ctx, driver.Outcome{Action: driver.Postpone}) // without events it cannot fail
		return errChaos
	}
	if outcome.Action == driver.Ack && w.turn.fault == duplicate {
		outcome.Action, w.turn.repeats = driver.Postpone, true
	}
	return w.queue.source.Settle(ctx, outcome)
}
