package sqlstore

import (
	"cmp"
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/seam"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// stampMargin is how much earlier than its commit an event may be dated, by
// waiting for its turn or by another process's clock.
const stampMargin = time.Minute

// join takes a new lease, with which nothing from an earlier one is trusted. In
// the same commit it stores again each client and subscription that the database has lost.
func (s *store) join(ctx context.Context) error {
	former, _ := s.standing()
	s.dropClaims()
	var taken lease
	var ids map[*queue]int64
	err := s.db.Write(ctx, func(tx sqldb.Session) (err error) {
		if ids, err = s.restoreClients(tx, former.renewedAt.Add(-stampMargin)); err != nil {
			return err
		}
		taken, err = replaceLease(tx, former.id)
		return err
	}, sqldb.LockOutbox, sqldb.LockQueues, sqldb.LockClaims)
	if err != nil {
		return err
	}

	s.mu.Lock()
	s.lease = taken
	for q, id := range ids {
		q.id = id
	}
	for _, c := range s.clients {
		c.revision = 0 // the stored one may have gone back
	}
	s.mu.Unlock()
	if former.id != 0 {
		s.log.Warn("the database no longer vouches for what this process has read, as after a failover, a restore or a long outage; " +
			"the process reads its queues afresh, and the latest events may come again")
	}
	return nil
}

// replaceLease passes on the former lease's claims, if it still has any. Else
// another process could take a partition in which an attempt is running here.
func replaceLease(tx sqldb.Session, former int64) (lease, error) {
	l := lease{id: 1 + rand.Int64N(math.MaxInt64)}
	err := tx.Row(`INSERT INTO plugbus_leases (id, expires_at) VALUES ($1, `+expiry(tx)+`) RETURNING expires_at, `+tx.InstanceName(), l.id).
		Scan(&l.expires, &l.instance)
	if err != nil {
		return l, err
	}
	if err := tx.Exec(`UPDATE plugbus_members SET lease = $1 WHERE lease = $2`, l.id, former); err != nil {
		return l, err
	}
	return l, tx.Exec(`DELETE FROM plugbus_leases WHERE id = $1`, former)
}

// restoreClients returns the ids of the clients that it had to store again.
// They were still stored at the given time, so they have missed no earlier event.
func (s *store) restoreClients(tx sqldb.Session, stillStored time.Time) (map[*queue]int64, error) {
	records, err := readRecords(tx)
	if err != nil {
		return nil, err
	}
	named, formerlyNamed, err := readNames(tx)
	if err != nil {
		return nil, err
	}
	damaged := map[*queue]map[*seam.Subscription]time.Time{}
	s.mu.Lock()
	for _, q := range s.queues {
		sameID := q.id == cmp.Or(named[q.Name], formerlyNamed[q.Name])
		if q.id != 0 && (!sameID || !records[q.id].hasAll(slices.Collect(maps.Keys(q.subscribedAt))...)) {
			damaged[q] = maps.Clone(q.subscribedAt)
		}
	}
	s.mu.Unlock()

	ids := map[*queue]int64{}
	for q, subscriptions := range damaged {
		if ids[q], err = q.enrol(tx); err != nil {
			return nil, err
		}
		for subscription, since := range subscriptions {
			if since.Before(stillStored) {
				since = stillStored
			}
			if err := resubscribe(tx, ids[q], subscription, since); err != nil {
				return nil, err
			}
		}
	}
	return ids, nil
}

// resubscribe stores what is missing of a subscription, and queues the events that have passed it by.
func resubscribe(tx sqldb.Session, client int64, subscription *seam.Subscription, since time.Time) error {
	added, err := subscribe(tx, client, subscription)
	if err != nil {
		return err
	}
	for _, name := range added {
		if err := requeue(tx, client, `$2 IN (e.topic, '*') AND e.dated >= $3`, name, since.UnixMicro()); err != nil {
			return err
		}
	}
	return nil
}

// hasAll reports whether the subscriptions are stored, under each of their names.
func (r *record) hasAll(subscriptions ...*seam.Subscription) bool {
	for _, subscription := range subscriptions {
		for _, name := range namesOf(subscription) {
			if r.subscriptions[name] == 0 {
				return false
			}
		}
	}
	return true
}

// noteUnsubscribed compares this process's subscriptions with records that were
// read under an intact lease, after the given time. One that is missing was ended
// on purpose, in another process, so join must not bring it back. A whole client
// is deleted only when it was taken for dead, and then it has to join again.
func (s *store) noteUnsubscribed(records map[int64]*record, readAfter time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		for subscription, at := range q.subscribedAt {
			switch r := records[q.id]; {
			case !at.Before(readAfter):
			case r == nil:
				return errClaimLost
			case r.subscriptions[subscription.Topic] == 0:
				delete(q.subscribedAt, subscription)
			}
		}
	}
	return nil
}
