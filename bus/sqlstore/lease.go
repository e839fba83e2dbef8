package sqlstore

import (
	"context"
	"errors"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const renewEvery = 500 * time.Millisecond

var errClaimLost = errors.New("bus: this process was out of touch with the database, or the database has had a failover, so the event may have passed to another")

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
		held, _ := s.standing()
		return held.id == claimed.id && held.valid()
	}
	if valid() {
		return nil
	}
	for ; outer != nil; outer = outer.Outer {
		if outer.Pool == s.db.Pool {
			return claimed.fence(s.db.On(ctx, outer.Tx))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*renewEvery)
	defer cancel()
	if s.coordinate(ctx) != nil || !valid() {
		return errClaimLost
	}
	return nil
}

func (s *store) keepClaims() {
	for s.sleep(renewEvery, s.claimNow) {
		s.step("renewing claims", s.coordinate)
	}
}

// refresh brings all that the process knows up to date.
func (s *store) refresh(ctx context.Context) error {
	if err := s.coordinate(ctx); err != nil {
		return err
	}
	return s.recount(ctx)
}

func (s *store) exclusively(ctx context.Context, fn func() error) error {
	select {
	case s.coordinating <- struct{}{}:
		defer func() { <-s.coordinating }()
		return fn()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// look reads the stored clients, and writes nothing.
func (s *store) look(ctx context.Context) error {
	return s.exclusively(ctx, func() error {
		records, err := readRecords(s.db.OnPool(ctx))
		if err == nil {
			s.adopt(records)
		}
		return err
	})
}

// coordinate is look, and for a process that subscribes it also renews the
// lease, declares the topics, and takes a share of the partitions.
func (s *store) coordinate(ctx context.Context) error {
	if _, takesPart := s.standing(); !takesPart {
		return s.look(ctx)
	}
	return s.exclusively(ctx, func() error {
		if _, takesPart := s.standing(); !takesPart {
			return nil // Close has just ended the lease
		}
		if err := s.renewClaims(ctx); !errors.Is(err, errClaimLost) {
			return err
		}
		if err := s.join(ctx); err != nil {
			return err
		}
		if err := s.renewClaims(ctx); !errors.Is(err, errClaimLost) {
			return err
		}
		return errors.New("sqlstore: the pool reaches more than one database server; give it an address that leads only to the primary")
	})
}

// renewClaims returns errClaimLost if the process needs a new lease.
func (s *store) renewClaims(ctx context.Context) error {
	held, _ := s.standing()
	if held.id == 0 {
		return errClaimLost
	}
	var began time.Time
	var records map[int64]*record
	var ended []int64
	err := s.db.Write(ctx, func(tx sqldb.Session) (err error) {
		began = time.Now()
		held, _ = s.standing() // the checkpoint may have moved during the wait for the lock
		if held, err = held.renew(tx); err != nil {
			return err
		}
		if ended, err = endExpired(tx, held.id); err != nil {
			return err
		}
		if records, err = readRecords(tx); err != nil {
			return err
		}
		if clientGone := s.noteUnsubscribed(records, began); clientGone {
			return errClaimLost
		}
		return s.claim(tx, held.id, records)
	}, sqldb.LockClaims)
	if err != nil {
		return err
	}
	s.advance(held)
	s.adopt(records)
	s.useClaims(began)
	s.warn("ending the transactions of a lost replica", s.endOnces(ctx, ended))
	return nil
}

func (s *store) standing() (held lease, takesPart bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		takesPart = takesPart || q.id != 0
	}
	return s.lease, takesPart && !s.closed
}

// endExpired ends the expired leases of others, but for those that a commit has fenced.
func endExpired(tx sqldb.Session, own int64) (ended []int64, err error) {
	ended, err = tx.Numbers("DeleteExpiredLeases", own)
	if err != nil || len(ended) == 0 {
		return nil, err
	}
	return ended, deleteFormerMembers(tx)
}

func deleteFormerMembers(tx sqldb.Session) error {
	return tx.Exec("DeleteFormerMembers")
}

func (s *store) dropClaims() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lease.until = time.Time{}
	for _, q := range s.queues {
		q.own(0)
	}
}

// claim settles this process's part in each of its clients, in the records and in the database.
func (s *store) claim(tx sqldb.Session, lease int64, records map[int64]*record) error {
	changed := map[int64][]member{}
	s.mu.Lock()
	for id, r := range records {
		if q := s.queueOf(id); q != nil {
			changed[id] = q.share(r, lease)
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
	lapsed := !s.lease.valid()
	s.lease.renewedAt = began
	s.lease.until = began.Add(s.db.LeaseLength)
	for _, q := range s.queues {
		q.own(q.wanted)
		if lapsed {
			q.wakeWorkers()
		}
	}
}

func (s *store) endLease(ctx context.Context) error {
	return s.exclusively(ctx, func() error {
		held, _ := s.standing()
		s.dropClaims()
		if held.id == 0 {
			return nil
		}
		return s.db.Write(ctx, func(tx sqldb.Session) error {
			if err := tx.Exec("DeleteLease", held.id); err != nil {
				return err
			}
			return deleteFormerMembers(tx)
		}, sqldb.LockClaims)
	})
}
