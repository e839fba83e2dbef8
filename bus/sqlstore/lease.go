package sqlstore

import (
	"context"
	"errors"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// lease is the process's right to its claims. A process gives up a partition
// only when no attempt runs in it, so an attempt's claim is lost only with the
// lease: when another process finds it expired and deletes its row, or when the
// database goes back before the checkpoint.
type lease struct {
	id        int64     // zero if there is none
	renewedAt time.Time // zero until the clients have been read under it
	until     time.Time // by this process's clock; no attempt begins after it
	checkpoint
}

func (l lease) valid() bool { return time.Now().Before(l.until) }

// confirm is fence for work on another database, which this process's own clock
// has to judge. On SQLite the handler's own long transaction lets the lease lapse,
// so a lapsed one is fenced in that transaction, or renewed if it has ended.
func (s *store) confirm(ctx context.Context, claimed lease, outer *driver.UnitOfWork) error {
	valid := func() bool {
		held, _ := s.currentLease()
		return held.id == claimed.id && held.valid()
	}
	if valid() {
		return nil
	}
	for ; outer != nil; outer = outer.Outer {
		if outer.Pool == s.DB.Pool {
			return claimed.fence(s.DB.On(ctx, outer.Tx))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, confirmLimit)
	defer cancel()
	if s.coordinate(ctx) != nil || !valid() {
		return dispatch.ErrClaimLost
	}
	return nil
}

func (s *store) keepRenewing(life context.Context) {
	for {
		s.renewNow.Wait(life, renewEvery)
		if life.Err() != nil {
			return
		}
		_ = s.step("renewing claims", s.coordinate) // the next round tries again
	}
}

// refresh brings all that the process knows up to date.
func (s *store) refresh(ctx context.Context) error {
	if err := s.coordinate(ctx); err != nil {
		return err
	}
	return s.recount(ctx)
}

// loadClients reads the stored clients, and writes nothing.
func (s *store) loadClients(ctx context.Context) error {
	return s.coordinating.Do(ctx, func() error {
		records, err := readRecords(s.DB.OnPool(ctx))
		if err == nil {
			s.setClients(records)
		}
		return err
	})
}

// coordinate is loadClients, and for a process that subscribes it also renews the
// lease, declares the topics, and takes a share of the partitions.
func (s *store) coordinate(ctx context.Context) error {
	if _, subscribes := s.currentLease(); !subscribes {
		return s.loadClients(ctx)
	}
	return s.coordinating.Do(ctx, func() error {
		if _, subscribes := s.currentLease(); !subscribes {
			return nil // Close has just ended the lease
		}
		if err := s.renewClaims(ctx); !errors.Is(err, dispatch.ErrClaimLost) {
			return err
		}
		if err := s.join(ctx); err != nil {
			return err
		}
		if err := s.renewClaims(ctx); !errors.Is(err, dispatch.ErrClaimLost) {
			return err
		}
		return errors.New("sqlstore: the pool reaches more than one database server; give it an address that leads only to the primary")
	})
}

// renewClaims returns dispatch.ErrClaimLost if the process needs a new lease.
func (s *store) renewClaims(ctx context.Context) error {
	held, _ := s.currentLease()
	if held.id == 0 {
		return dispatch.ErrClaimLost
	}
	var began time.Time
	var records map[int64]*record
	var ended []int64
	err := s.DB.Write(ctx, func(tx sqldb.Session) (err error) {
		began = time.Now()
		held, _ = s.currentLease() // the checkpoint may have moved during the wait for the lock
		held, err = held.renew(tx)
		if err != nil {
			return err
		}
		ended, err = endExpired(tx, held.id)
		if err != nil {
			return err
		}
		records, err = readRecords(tx)
		if err != nil {
			return err
		}
		clientGone := s.noteUnsubscribed(records, began)
		if clientGone {
			return dispatch.ErrClaimLost
		}
		return s.claim(tx, held.id, records)
	}, sqldb.LockClaims)
	if err != nil {
		return err
	}
	s.advance(held)
	s.setClients(records)
	s.useClaims(began)
	s.warn("ending the transactions of a lost replica", s.endOnces(ctx, ended))
	return nil
}

// currentLease also reports whether the process needs one: whether it has subscribed, and is not closed.
func (s *store) currentLease() (held lease, subscribes bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		subscribes = subscribes || q.id != 0
	}
	return s.lease, subscribes && !s.closed()
}

// endExpired ends the expired leases of others, but for those that a commit has fenced.
func endExpired(tx sqldb.Session, own int64) (ended []int64, err error) {
	ended, err = tx.Numbers("DeleteExpiredLeases", own)
	if err != nil || len(ended) == 0 {
		return nil, err
	}
	return ended, tx.Exec("DeleteFormerMembers")
}

func (s *store) dropClaims() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setLeaseEnd(time.Time{})
	for _, q := range s.queues {
		q.setOwned(0)
	}
}

// setLeaseEnd needs s.mu.
func (s *store) setLeaseEnd(until time.Time) {
	s.lease.until = until
	for _, q := range s.queues {
		q.dispatcher.SetLease(until)
	}
}

// claim decides this process's part in each of its clients, in the records and in the database.
func (s *store) claim(tx sqldb.Session, lease int64, records map[int64]*record) error {
	changed := map[int64][]member{}
	s.mu.Lock()
	for id, r := range records {
		if q := s.queueOf(id); q != nil {
			changed[id] = q.rebalance(r, lease)
		}
	}
	s.mu.Unlock()
	for id, members := range changed {
		for _, m := range members {
			err := tx.Exec("SaveMember", m.lease, id, m.topics, m.elsewhere, m.runs, int64(m.parts))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// useClaims begins to use what claim has committed, in a renewal that began at the given time.
func (s *store) useClaims(began time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lease.renewedAt = began
	s.setLeaseEnd(began.Add(s.DB.LeaseLength))
	for _, q := range s.queues {
		q.setOwned(q.wanted)
	}
}

func (s *store) endLease(ctx context.Context) error {
	return s.coordinating.Do(ctx, func() error {
		held, _ := s.currentLease()
		s.dropClaims()
		if held.id == 0 {
			return nil
		}
		return s.DB.Write(ctx, func(tx sqldb.Session) error {
			return tx.ExecAll([]any{held.id}, "DeleteLease", "DeleteFormerMembers")
		}, sqldb.LockClaims)
	})
}
