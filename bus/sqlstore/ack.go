package sqlstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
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
	dropped   string // why, if it was dropped instead
}

func ackOf(outcome settlement) ack {
	a := ack{rowRef: outcome.Ref, partition: outcome.Partition, event: outcome.Event.ID}
	switch {
	case outcome.Action == driver.Drop:
		a.dropped = driver.LostToInterruption
	case outcome.DropsFailed():
		a.dropped = cmp.Or(outcome.Failure.Brief(), "an error without text")
	}
	return a
}

// writeAcks deletes the events' rows, and records those that were dropped.
func writeAcks(tx sqldb.Session, acks []ack) {
	rows := make([]rowID, len(acks))
	var finished []rowID
	dropped := map[string][]rowID{} // by reason
	for i, a := range acks {
		rows[i] = a.rowID
		if a.dropped == "" {
			finished = append(finished, a.rowID)
		} else {
			dropped[a.dropped] = append(dropped[a.dropped], a.rowID)
		}
	}
	for reason, rows := range dropped {
		recordFates(tx, rows, kindDropped, reason)
	}
	deleted := deleteRows(tx, rows)
	if deleted < len(rows) {
		undoDrops(tx, finished)
	}
}

// acknowledge adds the events to the pending acks.
func (q *queue) acknowledge(outcomes []settlement) error {
	s := q.store
	s.mu.Lock()
	defer s.mu.Unlock()
	switch first := &outcomes[0].Ref; {
	case first.acknowledged:
		return nil
	case first.lease != s.lease.id:
		return dispatch.ErrClaimLost
	}
	before := len(s.acks)
	for _, each := range outcomes {
		s.acks = append(s.acks, ackOf(each))
		each.Ref.stored.changesBegun++
		q.countOutcome(each)
	}
	if before == 0 {
		s.ackBy = time.Now().Add(ackWithin)
	}
	if before == 0 || before < ackBatch && len(s.acks) >= ackBatch {
		s.ackNow.Send()
	}
	return nil
}

// acknowledgeIn deletes the rows of a group in its own transaction. Give finish the outcome of the commit.
// A lone event joins the pending acks as usual, which keeps two statements out of its latency.
func (s *store) acknowledgeIn(tx sqldb.Session, work *driver.UnitOfWork) (finish func(outcome error), err error) {
	if !work.Handles || len(work.Deliveries) == 1 {
		return func(error) {}, nil
	}
	var messages []*message
	var rows []rowID
	for _, d := range work.Deliveries {
		m := d.Claim.(attempt).message
		messages, rows = append(messages, m), append(rows, m.Ref.rowID)
	}
	if err := tx.Exec("PreferIndexes"); err != nil {
		return nil, err
	}
	for group, seqs := range groupRows(rows) {
		deleted, err := tx.Count("Acknowledge", group.client, group.revision, sqldb.List(seqs))
		if err != nil {
			return nil, err
		}
		if deleted < len(seqs) {
			return func(error) {}, nil // the group joins the pending acks too, for undoDrops
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	client := messages[0].Ref.stored
	client.changesBegun += len(messages)
	return func(outcome error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		client.changesEnded += len(messages)
		if outcome != nil {
			return
		}
		for _, m := range messages {
			m.Ref.acknowledged = true
		}
		client.account.Queued -= len(messages)
		client.account.Shrunk()
	}, nil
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

// acksUnder returns the pending acks, or none if that lease is not the current one.
func (s *store) acksUnder(lease int64) []ack {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lease.id != lease {
		return nil
	}
	return slices.Clone(s.acks)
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
