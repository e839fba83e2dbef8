package sqlstore

import (
	"context"
	"math"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func (q *queue) Subscribe(ctx context.Context, subscriptions ...*driver.Subscription) error {
	s := q.store
	if s.Stopping() {
		return driver.ErrStopped
	}
	var id int64
	var toStore []*driver.Subscription
	err := s.changeQueues(ctx, func(tx sqldb.Session) (err error) {
		if err := updateUnrecorded(tx); err != nil { // before the first event of a new database
			return err
		}
		id, err = q.registerNew(tx)
		if err != nil {
			return err
		}
		off := q.Off
		if q.Elsewhere && !off { // another process decides
			off, err = tx.Bool("IsOff", id)
			if err != nil {
				return err
			}
		}
		toStore = subscriptions
		if off {
			toStore = nil // a new subscription, FromOldest above all, begins when the module is switched on
		}
		for _, subscription := range toStore {
			if err := subscribe(tx, id, subscription, onlyNewEvents); err != nil {
				return err
			}
		}
		if !q.Elsewhere {
			tx.Do("SwitchOn", id) // last, as subscribe needs to know when the client went off
		}
		updateSpans(tx, id)
		return nil
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	q.setID(id)
	for _, subscription := range toStore {
		q.subscribedAt[subscription] = time.Now()
	}
	q.handlers.Add(subscriptions...)
	q.dispatcher.Reload()
	s.mu.Unlock()
	s.warn("declaring subscriptions", s.declare(ctx, id))
	s.warn("switching a module off or on", s.applySwitches(ctx))
	return nil
}

// The two extremes of subscribe's since.
const (
	onlyNewEvents     = math.MaxInt64
	allRetainedEvents = math.MinInt64
)

// subscribe stores a row for each of the topic's names, as older replicas may still publish under a
// former one. For each name that had no row, it queues the retained events from since, in Unix microseconds.
func subscribe(tx sqldb.Session, client int64, subscription *driver.Subscription, since int64) error {
	var added []string
	known := false // the client had the topic before, under some name
	newer := 0     // how many of the added names come before that one
	for _, name := range subscription.Names() {
		inserted := tx.Do("Subscribe", client, name)
		if inserted > 0 {
			added = append(added, name)
		} else if !known {
			known, newer = true, len(added)
		}
	}
	if subscription.FromOldest && !known {
		since = allRetainedEvents
	}
	for i, name := range added {
		var err error
		switch {
		case i < newer && publishedLately(tx, name): // publishers have switched to this name before the client
			err = requeueUntilOff(tx, client, name)
		case since != onlyNewEvents:
			err = requeue(tx, eventRange{client: client, topic: name, last: math.MaxInt64, since: since})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// lately bounds the search of publishedLately, in events. No index has the
// topic, and every rename or upgrade makes this search, under the queues' lock.
const lately = 1_000_000

// publishedLately reports true after an error too, so that no event is missed.
func publishedLately(tx sqldb.Session, topic string) bool {
	found, err := tx.Bool("TopicAmongNewest", topic, lately)
	return found || err != nil
}

func (q *queue) Unsubscribe(ctx context.Context, subscription *driver.Subscription) error {
	s := q.store
	s.mu.Lock()
	q.handlers.Remove(subscription)
	q.dispatcher.Reload() // so no further attempt of the subscription begins here
	s.mu.Unlock()

	var running []*message
	dropped, err := s.changeClient(ctx, q.Name, func(tx sqldb.Session, id int64) (int, error) {
		for _, name := range subscription.Names() {
			tx.Do("Unsubscribe", id, name)
		}
		// Delete the rows of running and handled events first, so that they are not counted as dropped.
		var acks []ack
		running, acks = q.inFlight(subscription)
		var rows []rowID
		for _, m := range running {
			rows = append(rows, m.Ref.rowID)
		}
		recordFates(tx, rows, kindUnknown, "") // until an attempt succeeds
		deleteRows(tx, rows)
		writeAcks(tx, acks)
		return dropUnsubscribed(tx, id), nil
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		q.handlers.Add(subscription)
		q.dispatcher.Reload()
		return err
	}
	delete(q.subscribedAt, subscription)
	for _, m := range running {
		q.dispatcher.Deleted(m) // it counts as dropped unless its attempt succeeds
	}
	q.Dropped(dropped)
	return nil
}

// inFlight returns the subscription's running messages, and the client's pending acks.
func (q *queue) inFlight(subscription *driver.Subscription) (running []*message, acks []ack) {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	for _, a := range q.dispatcher.Running() {
		if a.Subscription == subscription && a.Ref.lease == q.store.lease.id {
			running = append(running, a.Message)
		}
	}
	return running, q.pendingAcks()
}
