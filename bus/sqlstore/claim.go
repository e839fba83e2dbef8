package sqlstore

import (
	"context"
	"errors"
	"maps"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// declare is a heartbeat for one client, whose subscriptions have changed.
// A whole one for each would make a start quadratic in the number of clients.
func (s *store) declare(ctx context.Context, id int64) error {
	err := s.heartbeatMu.Do(ctx, func() error {
		current, needed := s.currentLease()
		if !needed || current.renewedAt.IsZero() {
			return dispatch.ErrClaimLost
		}
		return s.changeClaims(ctx, func(tx sqldb.Session) (map[int64]*record, error) { return readRecord(tx, id) })
	})
	if errors.Is(err, dispatch.ErrClaimLost) {
		return s.heartbeat(ctx)
	}
	return err
}

// changeClaims deletes the expired leases of others, and rebalances the clients that read returns. It needs s.heartbeatMu.
func (s *store) changeClaims(ctx context.Context, read func(sqldb.Session) (map[int64]*record, error)) error {
	var renewed lease
	var expired []int64
	var records map[int64]*record
	err := s.DB.Write(ctx, func(tx sqldb.Session) (err error) {
		renewed, err = s.renewIn(tx)
		if err != nil {
			return err
		}
		expired, err = sqldb.Column[int64](tx, "DeleteExpiredLeases", renewed.id)
		if err != nil {
			return err
		}
		for _, lease := range expired {
			tx.Do("RecordCrash", lease)
		}
		if len(expired) > 0 {
			tx.Do("DeleteFormerMembers")
		}
		records, err = read(tx)
		if err != nil {
			return err
		}
		for _, m := range s.rebalanceAll(records, renewed.id) {
			tx.Do("SaveMember", m.lease, m.client, m.topics, m.elsewhere, m.runs, int64(m.parts))
		}
		return nil
	}, limitWaits, sqldb.LockClaims)
	if sqldb.GaveWay(err) {
		// The lock's holder may be frozen, and this process has to go on renewing its lease. The next heartbeat tries again.
		return s.loadClients(ctx)
	}
	if err != nil {
		return err
	}
	s.advanceCheckpoint(renewed)
	s.updateClients(records)
	s.useClaims(records)
	if len(expired) > 0 {
		// The open Once transactions of those leases can never commit. But while their process is
		// frozen or cut off, the next attempt at their events would wait for their locks.
		s.warn("ending the transactions of a lost replica", s.DB.OnPool(ctx).Exec("EndOnces", sqldb.List(expired)))
	}
	return nil
}

// rebalanceAll rebalances each client of this process, and returns the members to store.
func (s *store) rebalanceAll(records map[int64]*record, lease int64) (changed []member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, r := range records {
		if q := s.queueOf(id); q != nil {
			changed = append(changed, q.rebalance(r, lease)...)
		}
	}
	return changed
}

// useClaims starts delivery for the clients that were just rebalanced, now that the database has their claims.
func (s *store) useClaims(records map[int64]*record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range records {
		if q := s.queueOf(id); q != nil {
			q.useClaims()
		}
	}
}

// useClaims needs store.mu.
func (q *queue) useClaims() {
	q.dispatcher.SetLease(q.store.lease.until)
	q.setOwned(q.wanted)
	// If a partition that was handed over comes back, its key no longer waits for that topic.
	maps.DeleteFunc(q.unroutable, func(part partitions, _ string) bool { return q.claimed&part == 0 })
}
