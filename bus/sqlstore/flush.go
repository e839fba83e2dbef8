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

// Flush asks the database, so it also waits for the share of a client's events
// that a replica has, or that this process is yet to claim.
func (s *store) Flush(ctx context.Context) error {
	for wait := time.Millisecond; ; wait = min(2*wait, maxFlushPoll) {
		closing := s.closed()
		if closing || s.idle() {
			// Through an outage it keeps waiting, as the workers do.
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

// anythingLeft looks in one snapshot, in which a follow-on event is either stored or its cause still queued.
func (s *store) anythingLeft(ctx context.Context) (left bool, err error) {
	// With the lease lost, readQueues takes a new one, and finds those events queued again.
	if err := s.storeAcks(ctx); err != nil && !errors.Is(err, dispatch.ErrClaimLost) {
		return false, err
	}
	err = s.readQueues(ctx, func(tx sqldb.Session) error {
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
