package perprocess

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/memory"
)

func (s *store) Queue(client driver.Client) (driver.Queue, error) {
	if !client.PerProcess {
		return s.Durable.Queue(client)
	}
	absent := client.Elsewhere
	client.Elsewhere = false // which memory would refuse
	inMemory, err := s.local.Queue(client)
	if err != nil {
		return nil, err
	}
	q := &queue{Queue: inMemory.(*memory.Queue), store: s, client: client, absent: absent}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[client.Name] = q
	return q, nil
}

// queue is that of a PerProcess client.
type queue struct {
	*memory.Queue
	store  *store
	client driver.Client
	absent bool // it is off or runs elsewhere, so nothing is to be kept for it
}

func (q *queue) Subscribe(ctx context.Context, subscriptions ...*driver.Subscription) error {
	if q.absent {
		return nil
	}
	var topics []string
	for _, subscription := range subscriptions {
		topics = append(topics, subscription.Names()...)
	}
	s := q.store
	if err := s.subscribing.Do(ctx, func() error { return s.feed.Follow(ctx, topics) }); err != nil {
		return err
	}
	s.following.Store(true)
	return q.Queue.Subscribe(ctx, subscriptions...)
}

func (q *queue) Worker() driver.Worker { return worker{Worker: q.Queue.Worker(), queue: q} }

// worker sends what a handler has published to the durable store, and all else to memory.
type worker struct {
	driver.Worker
	queue *queue
}

func (w worker) Settle(ctx context.Context, outcome driver.Outcome) error {
	if len(outcome.Events) == 0 {
		return w.Worker.Settle(ctx, outcome)
	}
	err := w.queue.store.ReleaseStaged(ctx, outcome.Events)
	outcome.Events = nil
	switch client := w.queue.client; {
	case err == nil:
	case client.AtMostOnce:
		client.Dropped(1 + outcome.More)
	default:
		outcome.Action, outcome.Wait = driver.Postpone, errorPause
	}
	_ = w.Worker.Settle(ctx, outcome) // memory can fail only to release events
	return err
}
