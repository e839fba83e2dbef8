package natsstore

import (
	"context"
	"errors"
	"maps"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// Flush waits through outages, and for the partitions of other processes too.
func (s *store) Flush(ctx context.Context) error {
	defer s.capacity.invalidate()
	for {
		err := s.tryFlush(ctx)
		switch {
		case err == nil, errors.Is(err, driver.ErrStopped):
			return err
		case notify.Sleep(ctx, errorPause): // try again
		case errors.Is(err, ctx.Err()):
			return err
		default:
			return errors.Join(ctx.Err(), err)
		}
	}
}

// tryFlush waits for the latest messages to be settled. Their handlers may
// publish more, so it does that until it finds the same latest messages twice.
func (s *store) tryFlush(ctx context.Context) error {
	var reached map[*queue]seqs
	for {
		if err := s.outbox.flush(ctx); err != nil {
			return err
		}
		latest := map[*queue]seqs{}
		for _, q := range s.allQueues() {
			last, err := q.lastMessages(ctx)
			if err != nil {
				return err
			}
			if last != nil {
				latest[q] = last
			}
		}
		if reached != nil && maps.EqualFunc(latest, reached, maps.Equal) {
			return nil
		}
		for q, last := range latest {
			if err := q.awaitSettled(ctx, last); err != nil {
				return err
			}
		}
		reached = latest
	}
}

// lastMessages returns the latest message in each partition of the subscriptions
// that this process handles. It returns nil for a client that has no workers here.
func (q *queue) lastMessages(ctx context.Context) (seqs, error) {
	s, id := q.store, q.recordID()
	if q.Elsewhere || id == "" {
		return nil, nil
	}
	if err := s.verifyCheckpoints(ctx, id); err != nil {
		return nil, err
	}
	r, err := s.readRecord(ctx, id)
	if err != nil {
		return nil, err
	}
	q.mu.Lock()
	handled := r.Subscriptions.where(q.handles)
	q.mu.Unlock()
	return s.findInPartitions(ctx, handled, func(ctx context.Context, at topicPartition) (*storedMessage, error) {
		return s.server.get(ctx, s.layout.events(), query{Last: s.layout.filter(id, at)})
	})
}

// awaitSettled waits until the client's cursors have reached the messages and no handler runs here. Then it stores the cursors.
func (q *queue) awaitSettled(ctx context.Context, last seqs) error {
	replays := q.cached.Load().Replays
	for pause := minFlushPoll; ; pause = min(2*pause, maxFlushPoll) {
		r, err := q.store.currentRecord(ctx, q.recordID())
		if err != nil {
			return err
		}
		done := len(q.dispatcher.Running()) == 0
		q.mu.Lock()
		closed := q.closed
		q.mu.Unlock()
		for at, seq := range last {
			s, subscribed := r.Subscriptions.find(at.Topic)
			done = done && (!subscribed || r.Partitions[at.partition].cursor(s) >= seq)
		}
		switch {
		case r.Replays != replays:
			return errRewound // the messages may be gone from the stream
		case done:
			return q.sync(ctx)
		case closed:
			return driver.ErrStopped
		case !notify.Sleep(ctx, pause):
			return ctx.Err()
		}
	}
}
