package sqlstore

import (
	"cmp"
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// join takes a new lease, with which nothing from an earlier one is trusted. In
// the same commit it stores again each client and subscription that the database has lost.
func (s *store) join(ctx context.Context) error {
	former, _ := s.currentLease()
	s.dropClaims()
	var taken lease
	var ids map[*queue]int64
	err := s.DB.Write(ctx, func(tx sqldb.Session) (err error) {
		ids, err = s.restoreClients(tx, former)
		if err != nil {
			return err
		}
		taken, err = replaceLease(tx, former.id)
		return err
	}, sqldb.LockOutbox, sqldb.LockQueues, sqldb.LockClaims)
	if err != nil {
		return err
	}

	s.mu.Lock()
	s.dropAcks()
	s.lease = taken
	for q, id := range ids {
		q.id = id
	}
	for _, c := range s.clients {
		c.revision = 0 // the stored one may have gone back
	}
	s.mu.Unlock()
	if former.id != 0 {
		s.Log.Warn("the database no longer vouches for what this process has read, as after a failover, a restore or a long outage; " +
			"the process reads its queues afresh, and the latest events may come again")
	}
	return nil
}

// replaceLease passes on the former lease's claims, if it still has any. Else
// another process could take a partition in which an attempt is running here.
func replaceLease(tx sqldb.Session, former int64) (lease, error) {
	l := lease{id: 1 + rand.Int64N(math.MaxInt64)}
	if err := tx.Exec("MarkUptime"); err != nil {
		return l, err
	}
	err := tx.Row("InsertLease", l.id).Scan(&l.expires, &l.server)
	if err != nil {
		return l, err
	}
	if err := tx.Exec("MoveMembers", l.id, former); err != nil {
		return l, err
	}
	return l, tx.Exec("DeleteLease", former)
}

// restoreClients returns the ids of the clients that it had to store again.
func (s *store) restoreClients(tx sqldb.Session, former lease) (map[*queue]int64, error) {
	lost, err := s.findLostClients(tx, former)
	if err != nil {
		return nil, err
	}
	ids := map[*queue]int64{}
	for _, d := range lost {
		id, err := d.queue.register(tx)
		if err != nil {
			return nil, err
		}
		ids[d.queue] = id
		if d.goneID != 0 { // Forget leaves the marks of Once behind
			if err := moveMarks(tx, d.goneID, id); err != nil {
				return nil, err
			}
		}
		for subscription, since := range d.subscribedAt {
			// It was still stored at the last renewal, so it has missed no earlier event.
			if stillStored := former.renewedAt.Add(-stampMargin); since.Before(stillStored) {
				since = stillStored
			}
			if err := resubscribe(tx, id, subscription, since); err != nil {
				return nil, err
			}
		}
	}
	return ids, nil
}

// lostClient is a client of this process that is no longer stored as the process left it.
type lostClient struct {
	queue        *queue
	subscribedAt map[*driver.Subscription]time.Time
	goneID       int64 // its former id, if that has no row
}

func (s *store) findLostClients(tx sqldb.Session, former lease) (lost []lostClient, err error) {
	records, err := readRecords(tx)
	if err != nil {
		return nil, err
	}
	named, formerlyNamed, err := readNames(tx)
	if err != nil {
		return nil, err
	}
	// If the database has the last renewal, it has all that came before. What
	// differs from that was then changed on purpose, by another process.
	hasRenewal, err := tx.Bool("HasRenewal", former.id, former.expires)
	if err != nil {
		return nil, err
	}
	if hasRenewal {
		s.noteUnsubscribed(records, former.renewedAt)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		d := lostClient{queue: q, subscribedAt: maps.Clone(q.subscribedAt)}
		switch r := records[q.id]; {
		case q.id == 0:
			continue
		case r == nil:
			d.goneID = q.id
		case q.id != cmp.Or(named[q.Name], formerlyNamed[q.Name]):
		case !r.hasAll(q.subscribedAt):
		case !hasRenewal && (r.maxBacklog != q.MaxBacklog || r.atMostOnce != q.AtMostOnce):
		default:
			continue
		}
		lost = append(lost, d)
	}
	return lost, nil
}

// resubscribe stores what is missing of a subscription, and queues the events that have passed it by.
func resubscribe(tx sqldb.Session, client int64, subscription *driver.Subscription, since time.Time) error {
	added, err := subscribe(tx, client, subscription)
	if err != nil {
		return err
	}
	for _, name := range added {
		if err := tx.Exec("RequeueTopicSince", client, name, since.UnixMicro()); err != nil {
			return err
		}
	}
	return nil
}

// hasAll reports whether the subscriptions are stored, under each of their names.
func (r *record) hasAll(subscriptions map[*driver.Subscription]time.Time) bool {
	for subscription := range subscriptions {
		for _, name := range subscription.Names() {
			if r.subscriptions[name] == 0 {
				return false
			}
		}
	}
	return true
}

// noteUnsubscribed compares this process's subscriptions with records that show
// all that was committed before the given time. One that is missing was ended
// on purpose, in another process, so join must not bring it back. A whole client
// is deleted only when it was taken for dead, and then it has to join again.
func (s *store) noteUnsubscribed(records map[int64]*record, asOf time.Time) (clientGone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		for subscription, at := range q.subscribedAt {
			switch r := records[q.id]; {
			case !at.Before(asOf):
			case r == nil:
				clientGone = true
			case r.subscriptions[subscription.Topic] == 0:
				delete(q.subscribedAt, subscription)
			}
		}
	}
	return clientGone
}
