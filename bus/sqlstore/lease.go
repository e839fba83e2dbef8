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
	return s.lease, len(s.queuesByID) > 0 && !s.closed()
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

// renewLease extends this process's lease, and reads the clients. It takes no lock that others need, unless
// claims have to change. It returns dispatch.ErrClaimLost if the process has no lease or has lost it.
func (s *store) renewLease(ctx context.Context) error {
	var began time.Time
	var renewed lease
	var anyExpired bool
	var records map[int64]*record
	err := s.DB.Write(ctx, func(tx sqldb.Session) (err error) {
		began = time.Now()
		renewed, err = s.renewIn(tx)
		if err != nil {
			return err
		}
		anyExpired, err = tx.Bool("AnyExpiredLease")
		if err != nil {
			return err
		}
		records, err = readRecords(tx)
		if err != nil {
			return err
		}
		clientGone := s.dropEndedSubscriptions(records, began)
		if clientGone {
			return dispatch.ErrClaimLost
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.advanceCheckpoint(renewed)
	s.setClients(records)
	s.extendLease(began)
	changed := s.rebalanceAll(records, renewed.id)
	if anyExpired || len(changed) > 0 {
		return s.changeClaims(ctx, readRecords)
	}
	s.useClaims(records)
	return nil
}

// renewIn raises the lease's expiry in a transaction. After the commit, give the result to advanceCheckpoint.
func (s *store) renewIn(tx sqldb.Session) (lease, error) {
	current, _ := s.currentLease() // only now, as the checkpoint may move during the wait for a lock
	return current.raiseExpiry(tx, "RenewLease", "RenewLeaseAndEvent")
}

// extendLease lets attempts begin for the length of a lease, from the time at which a renewal began.
func (s *store) extendLease(began time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lease.renewedAt = began
	s.setLeaseEnd(began.Add(s.DB.LeaseLength))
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
		_, err := s.DB.WriteAtOnce(ctx, sqldb.LockClaims,
			sqldb.Step{Query: "DeleteLease", Numbers: []int64{ended.id}}, sqldb.Step{Query: "DeleteFormerMembers"})
		return err
	})
}
