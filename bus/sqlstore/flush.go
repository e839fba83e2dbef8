package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// Flush asks the database, so it also waits for the events in partitions
// that a replica owns, or that this process is yet to claim.
func (s *store) Flush(ctx context.Context) error {
	for wait := minFlushPoll; ; wait = min(2*wait, maxFlushPoll) {
		closing := s.closed()
		if closing || s.idle() {
			// After an error it keeps waiting, as the workers do through an outage.
			left, err := s.anythingLeft(ctx)
			if err == nil && !left && (closing || s.idle()) {
				return nil
			}
			if closing {
				return cmp.Or(err, driver.ErrStopped)
			}
		}
		if !notify.Sleep(ctx, wait) {
			return ctx.Err()
		}
	}
}

func (s *store) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		if !q.dispatcher.Idle() {
			return false
		}
	}
	return true
}

// anythingLeft reports whether any event for this process's handlers is due or queued. It uses one
// snapshot, so it sees either the event that a handler published or the one that it was handling.
func (s *store) anythingLeft(ctx context.Context) (left bool, err error) {
	// If the lease is lost, withClientIDs takes a new one, and the unacknowledged events are still queued.
	if err := s.storeAcks(ctx); err != nil && !errors.Is(err, dispatch.ErrClaimLost) {
		return false, err
	}
	err = s.withClientIDs(ctx, s.DB.Read, func(tx sqldb.Session) error {
		return tx.Row("AnythingLeft", sqldb.List(s.handledSubscriptions()), time.Now().UnixMicro()).Scan(&left)
	})
	return left, err
}

// handledSubscriptions returns the ids of the stored subscriptions that have a handler here.
func (s *store) handledSubscriptions() (ids []int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.clients {
		for topic, id := range c.subscriptions {
			if q := c.queue; q != nil && !q.Elsewhere && q.handlers.For(topic) != nil {
				ids = append(ids, id)
			}
		}
	}
	return ids
}
