package sqlstore

import (
	"context"
	"errors"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// lease is the process's right to the partitions that it claims. A process gives
// up a partition only when no attempt runs in it, so a running attempt loses its
// partition only with the lease. That happens when another process finds the lease
// expired and deletes its row, or when the database goes back before the checkpoint.
type lease struct {
	id        int64     // zero if there is none
	renewedAt time.Time // zero until the clients have been read under it
	until     time.Time // by this process's clock; no attempt begins after it
	checkpoint
}

// currentLease returns a copy of the lease. The process needs one from its first subscription until Close.
func (s *store) currentLease() (current lease, needed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		needed = needed || q.id != 0
	}
	return s.lease, needed && !s.closed()
}

func (s *store) keepRenewing(life context.Context) {
	for {
		s.renewNow.Wait(life, renewEvery)
		if life.Err() != nil {
			return
		}
		_ = s.step("renewing claims", s.heartbeat) // the next round tries again
		_ = s.step("switching a module off or on", s.applySwitches)
	}
}

// refresh runs a heartbeat and counts the backlogs, without waiting for their timers.
func (s *store) refresh(ctx context.Context) error {
	if err := s.heartbeat(ctx); err != nil {
		return err
	}
	return s.recount(ctx)
}

// heartbeat reads the stored clients. In a process that subscribes it also renews
// the lease, or takes a new one, and rebalances the partitions.
func (s *store) heartbeat(ctx context.Context) error {
	return s.heartbeatMu.Do(ctx, func() error {
		if _, needed := s.currentLease(); !needed {
			return s.loadClients(ctx)
		}
		if err := s.renewLease(ctx); !errors.Is(err, dispatch.ErrClaimLost) {
			return err
		}
		if err := s.join(ctx); err != nil {
			return err
		}
		if err := s.renewLease(ctx); !errors.Is(err, dispatch.ErrClaimLost) {
			return err
		}
		return errors.New("sqlstore: the pool reaches more than one database server; give it an address that leads only to the primary")
	})
}

// loadClients reads the stored clients, and writes nothing. It needs s.heartbeatMu.
func (s *store) loadClients(ctx context.Context) error {
	records, err := readRecords(s.DB.OnPool(ctx))
	if err == nil {
		s.setClients(records)
	}
	return err
}

// renewLease extends this process's lease, deletes the expired leases of others, and
// rebalances. It returns dispatch.ErrClaimLost if the process has no lease or has lost it.
func (s *store) renewLease(ctx context.Context) error {
	var began time.Time
	var renewed lease
	var expired []int64
	var records map[int64]*record
	err := s.DB.Write(ctx, func(tx sqldb.Session) (err error) {
		began = time.Now()
		current, _ := s.currentLease() // only now, as the checkpoint may move during the wait for the lock
		renewed, err = current.raiseExpiry(tx, "RenewLease", "RenewLeaseAndEvent")
		if err != nil {
			return err
		}
		expired, err = sqldb.Column[int64](tx, "DeleteExpiredLeases", current.id)
		if err != nil {
			return err
		}
		for _, lease := range expired {
			tx.Do("RecordCrash", lease)
		}
		if len(expired) > 0 {
			tx.Do("DeleteFormerMembers")
		}
		records, err = readRecords(tx)
		if err != nil {
			return err
		}
		clientGone := s.dropEndedSubscriptions(records, began)
		if clientGone {
			return dispatch.ErrClaimLost
		}
		for _, m := range s.rebalanceAll(records, current.id) {
			tx.Do("SaveMember", m.lease, m.client, m.topics, m.elsewhere, m.runs, int64(m.parts))
		}
		return nil
	}, sqldb.LockClaims)
	if err != nil {
		return err
	}
	s.advanceCheckpoint(renewed)
	s.setClients(records)
	s.useClaims(began)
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

// useClaims starts delivery from the partitions that a renewal, begun at the given time, has committed.
func (s *store) useClaims(began time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lease.renewedAt = began
	s.setLeaseEnd(began.Add(s.DB.LeaseLength))
	for _, q := range s.queues {
		q.setOwned(q.wanted)
	}
}

// dropClaims stops delivery from all partitions, and returns the lease that they were claimed under.
func (s *store) dropClaims() lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setLeaseEnd(time.Time{})
	for _, q := range s.queues {
		q.setOwned(0)
	}
	return s.lease
}

// setLeaseEnd lets no attempt begin after the given time. It needs s.mu.
func (s *store) setLeaseEnd(until time.Time) {
	s.lease.until = until
	for _, q := range s.queues {
		q.dispatcher.SetLease(until)
	}
}

// endLease deletes the lease, so that other processes need not wait for it to expire.
func (s *store) endLease(ctx context.Context) error {
	return s.heartbeatMu.Do(ctx, func() error {
		ended := s.dropClaims()
		if ended.id == 0 {
			return nil
		}
		return s.DB.Write(ctx, func(tx sqldb.Session) error {
			tx.Do("DeleteLease", ended.id)
			return tx.Exec("DeleteFormerMembers")
		}, sqldb.LockClaims)
	})
}
