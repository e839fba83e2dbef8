package natsstore

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// slot is the messages of one subscription in one partition.
type slot struct {
	subscription
	partition int
}

func (s *store) slots(subscriptions []subscription) (all []slot) {
	for _, subscribed := range subscriptions {
		for p := range s.layout.partitions {
			all = append(all, slot{subscribed, p})
		}
	}
	return all
}

// ends is the latest message in each slot that a queue has a handler for.
type ends map[slot]uint64

// Flush waits through outages, for the partitions of other processes too.
func (s *store) Flush(ctx context.Context) error {
	defer s.capacity.invalidate()
	var reached map[*queue]ends
	for {
		latest, err := s.findEnds(ctx)
		if err == nil && reached != nil && maps.EqualFunc(latest, reached, maps.Equal) {
			return nil
		}
		// Handling these may publish more, so the ends have to be found again.
		for q, ends := range latest {
			if err == nil {
				err = q.awaitEnds(ctx, ends)
			}
		}
		switch reached = latest; {
		case err == nil:
		case errors.Is(err, driver.ErrStopped):
			return err
		case !notify.Sleep(ctx, errorPause):
			if errors.Is(err, ctx.Err()) {
				return err
			}
			return errors.Join(ctx.Err(), err)
		default:
			reached = nil
		}
	}
}

func (s *store) findEnds(ctx context.Context) (map[*queue]ends, error) {
	if err := s.outbox.settle(ctx); err != nil {
		return nil, err
	}
	all := map[*queue]ends{}
	for _, q := range s.allQueues() {
		id := q.recordID()
		if q.Elsewhere || id == "" {
			continue
		}
		if err := s.verifyCheckpoints(ctx, id); err != nil {
			return nil, err
		}
		r, _, err := s.read(ctx, id)
		if err != nil {
			return nil, err
		}
		var mu sync.Mutex
		found := ends{}
		err = inParallel(ctx, s.slots(q.handled(r)), func(ctx context.Context, at slot) error {
			m, err := s.server.get(ctx, s.layout.events(), query{Last: s.layout.filter(id, at.subscription, at.partition)})
			if m != nil {
				mu.Lock()
				defer mu.Unlock()
				found[at] = m.Seq
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		all[q] = found
	}
	return all, nil
}

// handled returns the record's subscriptions that this process declares.
func (q *queue) handled(r *record) []subscription {
	q.mu.Lock()
	defer q.mu.Unlock()
	return r.where(func(s subscription) bool { return !s.chosen() || q.declared.For(s.Topic) != nil })
}

// awaitEnds waits until the client has got that far, has stored that, and runs no handler here.
func (q *queue) awaitEnds(ctx context.Context, ends ends) error {
	q.mu.Lock()
	replays := q.replays
	q.mu.Unlock()
	for pause := maxFlushPoll / 16; ; pause = min(2*pause, maxFlushPoll) {
		r, err := q.store.current(ctx, q.recordID())
		if err != nil {
			return err
		}
		through := len(q.dispatcher.Running()) == 0
		q.mu.Lock()
		left := q.left
		q.mu.Unlock()
		for at, seq := range ends {
			still, ok := r.subscription(at.Topic)
			through = through && (!ok || r.Partitions[at.partition].cursor(still) >= seq)
		}
		switch {
		case r.Replays != replays:
			return errRewound // the ends may be gone from the stream
		case through:
			return q.sync(ctx)
		case left:
			return driver.ErrStopped
		case !notify.Sleep(ctx, pause):
			return ctx.Err()
		}
	}
}
