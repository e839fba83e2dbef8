package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/plugbus/plugbus/bus/internal/seam"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const (
	renewEvery    = 500 * time.Millisecond
	postgresLease = 10 * time.Second
	sqliteLease   = 3 * time.Second // no network can be late, and a restart waits for it
)

var errClaimLost = errors.New("bus: this process was out of touch with the database for too long, and the event may have passed to another")

// lease is the process's right to its claims. A process gives up a partition
// only when no attempt runs in it, so an attempt's claim is lost only with the
// lease: when another process finds it expired, and deletes its row.
type lease struct {
	id    int64 // zero if there is none
	until time.Time
}

func (l lease) valid() bool { return time.Now().Before(l.until) }

// fence fails unless the lease has its row, and keeps that row until the
// transaction ends. A key lock conflicts with the deletion and not with
// renewals, at every isolation level.
func fence(tx sqldb.Session, lease int64) error {
	var found string
	err := tx.Row(tx.Pick(`SELECT '' FROM plugbus_leases WHERE id = $1`,
		`SELECT `+sqldb.IdleLimit+` FROM plugbus_leases WHERE id = $1 FOR KEY SHARE`), lease).Scan(&found)
	if errors.Is(err, sql.ErrNoRows) {
		return errClaimLost
	}
	return err
}

// confirm is fence for work on another database, which this process's own clock
// has to judge. On SQLite the handler's own long transaction lets the lease lapse,
// so a lapsed one is fenced in that transaction, or renewed if it has ended.
func (s *store) confirm(ctx context.Context, lease int64, outer *seam.Work) error {
	valid := func() bool {
		held, _ := s.standing()
		return held.id == lease && held.valid()
	}
	if valid() {
		return nil
	}
	for ; outer != nil; outer = outer.Outer {
		if outer.DB == s.db.Pool {
			return fence(s.db.On(ctx, outer.Tx), lease)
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
		records, err := readRecords(s.db.On(ctx, s.db.Pool))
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
		held, takesPart := s.standing()
		if !takesPart {
			return nil // Close has just ended the lease
		}
		var records map[int64]*record
		var ended []int64
		err := s.db.Write(ctx, func(tx sqldb.Session) (err error) {
			if held, err = s.renew(tx, held); err != nil {
				return err
			}
			if ended, err = endExpired(tx, held.id); err != nil {
				return err
			}
			if records, err = readRecords(tx); err != nil {
				return err
			}
			return s.claim(tx, held.id, records)
		}, sqldb.LockClaims)
		if err == nil {
			s.adopt(records)
			s.useClaims(held)
			s.warn("ending the transactions of a lost replica", s.endOnces(ctx, ended))
		}
		return err
	})
}

func (s *store) standing() (held lease, takesPart bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		takesPart = takesPart || q.id != 0
	}
	return s.lease, takesPart && !s.closed
}

// renew extends the lease, or takes a new one if it is gone.
func (s *store) renew(tx sqldb.Session, l lease) (lease, error) {
	length := postgresLease
	if tx.Dialect == sqldb.SQLite {
		length = sqliteLease
	}
	l.until = time.Now().Add(length)
	n, err := tx.Count(`UPDATE plugbus_leases SET expires_at = `+tx.Now()+` + $2 WHERE id = $1`, l.id, length.Microseconds())
	if err == nil && n == 0 {
		s.dropClaims()
		l.id = 1 + rand.Int64N(math.MaxInt64)
		err = tx.Exec(`INSERT INTO plugbus_leases (id, expires_at) VALUES ($1, `+tx.Now()+` + $2)`, l.id, length.Microseconds())
	}
	return l, err
}

// endExpired ends the expired leases of others, but for those that a commit has fenced.
func endExpired(tx sqldb.Session, own int64) (ended []int64, err error) {
	ended, err = tx.Numbers(`DELETE FROM plugbus_leases WHERE id IN
		(SELECT id FROM plugbus_leases WHERE id <> $1 AND expires_at < `+tx.Now()+tx.Pick(``, ` FOR UPDATE SKIP LOCKED`)+`) RETURNING id`, own)
	if err != nil || len(ended) == 0 {
		return nil, err
	}
	return ended, deleteFormerMembers(tx)
}

func deleteFormerMembers(tx sqldb.Session) error {
	return tx.Exec(`DELETE FROM plugbus_members WHERE lease NOT IN (SELECT id FROM plugbus_leases)`)
}

func (s *store) dropClaims() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lease = lease{}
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
			err := tx.Exec(`INSERT INTO plugbus_members (lease, client, topics, elsewhere, runs, parts) VALUES ($1, $2, $3, $4, $5, $6)
				ON CONFLICT (lease, client) DO UPDATE SET topics = excluded.topics, runs = excluded.runs, parts = excluded.parts`,
				m.lease, id, m.topics, m.elsewhere, m.runs, int64(m.parts))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// useClaims begins to use what claim has committed.
func (s *store) useClaims(renewed lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	lapsed := !s.lease.valid()
	s.lease = renewed
	for _, q := range s.queues {
		if q.own(q.wanted); lapsed {
			q.wakeWorkers()
		}
	}
}

func (s *store) endLease(ctx context.Context) error {
	return s.exclusively(ctx, func() error {
		held, _ := s.standing()
		if s.dropClaims(); held.id == 0 {
			return nil
		}
		return s.db.Write(ctx, func(tx sqldb.Session) error {
			if err := tx.Exec(`DELETE FROM plugbus_leases WHERE id = $1`, held.id); err != nil {
				return err
			}
			return deleteFormerMembers(tx)
		}, sqldb.LockClaims)
	})
}
