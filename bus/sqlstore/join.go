package sqlstore

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// join takes a new lease, and discards all that was read or handled under the former one. In the
// same commit it stores again each client and subscription of this process that the database has lost.
func (s *store) join(ctx context.Context) error {
	former := s.dropClaims()
	var taken lease
	var restored []lostClient
	err := s.writeLocked(ctx, func(tx sqldb.Session) (err error) {
		restored, err = s.findLostClients(tx, former)
		if err != nil {
			return err
		}
		for i := range restored {
			if err := restored[i].restore(tx, former); err != nil {
				return err
			}
		}
		taken, err = replaceLease(tx, former.id)
		return err
	}, sqldb.LockClaims)
	if err != nil {
		return err
	}

	s.mu.Lock()
	s.dropAcks()
	s.lease = taken
	for _, c := range restored {
		c.queue.setID(c.newID)
	}
	for _, c := range s.clients {
		c.revision = 0 // the stored one may have gone back
	}
	s.mu.Unlock()
	if former.id != 0 {
		s.Log.Warn("this process has lost its lease, as after a failover, a restore or a long outage; " +
			"it reads its queues afresh, and the latest events may come again")
	}
	return nil
}

// replaceLease stores a new lease, and moves the former one's partitions to it.
// Otherwise another process could take a partition in which an attempt is still running here.
func replaceLease(tx sqldb.Session, former int64) (lease, error) {
	l := lease{id: firstLease + rand.Int64N(lastLease-firstLease)}
	tx.Do("MarkUptime")
	if err := tx.Row("InsertLease", l.id).Scan(&l.expires, &l.server); err != nil {
		return l, err
	}
	tx.Do("MoveMembers", l.id, former)
	return l, tx.Exec("DeleteLease", former)
}

// lostClient is a client of this process that is no longer stored as the process left it.
type lostClient struct {
	queue        *queue
	subscribedAt map[*driver.Subscription]time.Time
	deletedID    int64 // its former id, if that has no row any more
	newID        int64 // set by restore
}

// restore stores the client and its subscriptions again, and queues the events that it has missed.
func (c *lostClient) restore(tx sqldb.Session, former lease) (err error) {
	c.newID, err = c.queue.register(tx)
	if err != nil {
		return err
	}
	if c.deletedID != 0 { // Forget leaves the Once marks behind
		tx.Do("MoveMarks", sqldb.MarkOwner(c.deletedID), sqldb.MarkOwner(c.newID))
	}
	// The subscriptions were still stored at the last renewal, so they have missed no earlier event.
	lastSeen := former.renewedAt.Add(-timestampMargin)
	for subscription, at := range c.subscribedAt {
		if err := subscribe(tx, c.newID, subscription, max(at.UnixMicro(), lastSeen.UnixMicro())); err != nil {
			return err
		}
	}
	updateSpans(tx, c.newID)
	return nil
}

func (s *store) findLostClients(tx sqldb.Session, former lease) (lost []lostClient, err error) {
	records, err := readRecords(tx)
	if err != nil {
		return nil, err
	}
	// If the database has the last renewal, it has all that was committed before it.
	// Whatever differs from that state was then changed on purpose, by another process.
	hasRenewal, err := tx.Bool("HasRenewal", former.id, former.expires)
	if err != nil {
		return nil, err
	}
	if hasRenewal {
		s.dropEndedSubscriptions(records, former.renewedAt)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		c := lostClient{queue: q, subscribedAt: maps.Clone(q.subscribedAt)}
		switch r := records[q.id]; {
		case q.id == 0: // it was never stored
			continue
		case r == nil:
			c.deletedID = q.id
		case r.name != q.Name && q.id != cmp.Or(findByName(records, q.Name)): // its id now belongs to another client
		case !r.hasAll(q.subscribedAt):
		case !hasRenewal && (r.maxBacklog != q.MaxBacklog || r.atMostOnce != q.AtMostOnce):
		default:
			continue
		}
		lost = append(lost, c)
	}
	return lost, nil
}

// hasAll reports whether the subscriptions are stored, under each of their names.
func (r *record) hasAll(subscriptions map[*driver.Subscription]time.Time) bool {
	for subscription := range subscriptions {
		if slices.ContainsFunc(subscription.Names(), func(name string) bool { return r.subscriptions[name] == 0 }) {
			return false
		}
	}
	return true
}

// dropEndedSubscriptions forgets the subscriptions that another process has ended, so that join
// does not bring them back. The records must show all that was committed before asOf.
//
// It reports whether a whole client is gone. Another process deletes a client
// only when it takes it for unused, so join has to store it again.
func (s *store) dropEndedSubscriptions(records map[int64]*record, asOf time.Time) (clientGone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		for subscription, at := range q.subscribedAt {
			switch r := records[q.id]; {
			case !at.Before(asOf): // too new for the records to show
			case r == nil:
				clientGone = true
			case r.subscriptions[subscription.Topic] == 0:
				delete(q.subscribedAt, subscription)
			}
		}
	}
	return clientGone
}
