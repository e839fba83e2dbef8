package sqlstore

import (
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

const (
	ackBatch       = 512  // this many pending acks are stored without waiting for ackWithin
	maxPendingAcks = 8192 // at this many, nothing more is fetched until they are stored
)

// ack is a handled event whose row is yet to be deleted. Every commit that stores
// an outcome also deletes the rows of all pending acks. So a crash cannot bring
// back an event after a later one of its key has been recorded.
type ack struct {
	rowRef
	partition int
	event     driver.ID
}

// acknowledge adds the event to the pending acks.
func (q *queue) acknowledge(outcome settlement) error {
	s := q.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if outcome.Ref.lease != s.lease.id {
		return dispatch.ErrClaimLost
	}
	s.acks = append(s.acks, ack{outcome.Ref, outcome.Partition, outcome.Event.ID})
	outcome.Ref.stored.changesBegun++
	q.countOutcome(outcome)
	if len(s.acks) == 1 {
		s.ackBy = time.Now().Add(ackWithin)
	}
	if len(s.acks) == 1 || len(s.acks) == ackBatch {
		s.ackNow.Send()
	}
	return nil
}

// pendingAcks returns the pending acks of this client. It needs store.mu.
func (q *queue) pendingAcks() (acks []ack) {
	for _, a := range q.store.acks {
		if a.client == q.id {
			acks = append(acks, a)
		}
	}
	return acks
}

// keepAcknowledging stores the acks that no other commit has stored within ackWithin.
func (s *store) keepAcknowledging(life context.Context) {
	for life.Err() == nil {
		s.mu.Lock()
		pending, wait := len(s.acks), time.Until(s.ackBy)
		s.mu.Unlock()
		switch {
		case pending == 0:
			s.ackNow.Wait(life, notify.Forever)
		case pending < ackBatch && wait > 0:
			s.ackNow.Wait(life, wait)
		default:
			if err := s.step("acknowledging events", s.storeAcks); err != nil {
				notify.Sleep(life, errorPause)
			}
		}
	}
}

// storeAcks returns once the rows of all events handled so far are gone.
func (s *store) storeAcks(ctx context.Context) error {
	s.mu.Lock()
	none, lease := len(s.acks) == 0, s.lease.id
	s.mu.Unlock()
	if none {
		return nil
	}
	return s.trackError(s.settlements.do(ctx, &write{lease: lease}))
}

// ackRows returns the rows of the pending acks, or none if that lease is not the current one.
func (s *store) ackRows(lease int64) (rows []rowID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lease.id != lease {
		return nil
	}
	for _, a := range s.acks {
		rows = append(rows, a.rowID)
	}
	return rows
}

// removeAcks forgets the first n pending acks. It needs s.mu.
func (s *store) removeAcks(n int) {
	for _, a := range s.acks[:n] {
		a.stored.changesEnded++
	}
	if n > 0 {
		s.acks, s.ackBy = slices.Delete(s.acks, 0, n), time.Now().Add(ackWithin)
	}
}

// dropAcks discards the pending acks of a lost lease, so their events are fetched
// again. An AtMostOnce event then looks like an interrupted attempt, and is dropped.
// Its ID is remembered so that it is not counted a second time. It needs s.mu.
func (s *store) dropAcks() {
	for _, q := range s.queues {
		if acks := q.pendingAcks(); q.AtMostOnce && len(acks) > 0 {
			q.alreadyCounted = map[driver.ID]bool{}
			for _, a := range acks {
				q.alreadyCounted[a.event] = true
			}
		}
	}
	s.removeAcks(len(s.acks))
}
