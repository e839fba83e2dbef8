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
	ackBatch       = 512  // pending acks that are stored without waiting for ackWithin
	maxPendingAcks = 8192 // nothing more is fetched until they are stored
)

// ack is a handled event whose row is yet to be deleted. Every commit that
// records an outcome deletes all such rows too. So no event of a key is
// recorded while an earlier one could still come again.
type ack struct {
	origin
	partition int
	event     driver.ID
}

// acknowledge adds the settlements to the pending acks.
func (q *queue) acknowledge(settlements []settlement) error {
	s := q.store
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, each := range settlements {
		if !removesRow(each) {
			continue
		}
		if each.Ref.lease != s.lease.id {
			return dispatch.ErrClaimLost
		}
		s.acks = append(s.acks, ack{each.Ref, each.Partition, each.Event.ID})
		each.Ref.stored.changesBegun++
		q.count(each)
		if len(s.acks) == 1 {
			s.ackBy = time.Now().Add(ackWithin)
		}
		if len(s.acks) == 1 || len(s.acks) == ackBatch {
			s.ackNow.Send()
		}
	}
	return nil
}

// pendingAcks returns those of this client. It needs store.mu.
func (q *queue) pendingAcks() []ack {
	return slices.DeleteFunc(slices.Clone(q.store.acks), func(a ack) bool { return a.client != q.id })
}

// keepAcknowledging stores the acks that no other commit has taken along in time.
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
		case s.step("acknowledging events", s.storeAcks) != nil:
			notify.Sleep(life, errorPause)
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
	return s.noteError(s.settlements.do(ctx, &write{lease: lease}))
}

// ackRows returns the rows of the pending acks, if they are under that lease.
func (s *store) ackRows(lease int64) (rows []rowID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; i < len(s.acks) && s.lease.id == lease; i++ {
		rows = append(rows, s.acks[i].rowID)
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

// dropAcks gives up the pending acks of a lease that is lost, so their events come
// again. Those of an AtMostOnce client then look interrupted, although each has
// been counted as handled or dropped, so their IDs are kept. It needs s.mu.
func (s *store) dropAcks() {
	for _, q := range s.queues {
		if acks := q.pendingAcks(); q.AtMostOnce && len(acks) > 0 {
			q.counted = map[driver.ID]bool{}
			for _, a := range acks {
				q.counted[a.event] = true
			}
		}
	}
	s.removeAcks(len(s.acks))
}
