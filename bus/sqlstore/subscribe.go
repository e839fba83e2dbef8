package sqlstore

import (
	"context"
	"slices"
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
	err := s.changeQueues(ctx, func(tx sqldb.Session) (err error) {
		id, err = q.registerNew(tx)
		if err != nil {
			return err
		}
		for _, subscription := range subscriptions {
			if _, err := subscribe(tx, id, subscription); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	q.id = id
	for _, subscription := range subscriptions {
		q.subscribedAt[subscription] = time.Now()
	}
	q.handlers.Add(subscriptions...)
	q.dispatcher.Reload()
	s.mu.Unlock()
	s.warn("declaring subscriptions", s.coordinate(ctx))
	return nil
}

// subscribe stores a row for each of the topic's names, since older replicas may
// still publish a former one. It returns the names that had none.
func subscribe(tx sqldb.Session, client int64, subscription *driver.Subscription) (added []string, err error) {
	names := slices.Compact(slices.Sorted(slices.Values(subscription.Names())))
	for _, name := range names {
		n, err := tx.Count("Subscribe", client, name)
		if err != nil {
			return nil, err
		}
		if n > 0 {
			added = append(added, name)
		}
	}
	if len(added) < len(names) || !subscription.FromOldest {
		return added, nil
	}
	for _, name := range names {
		if err := tx.Exec("RequeueTopic", client, name); err != nil {
			return nil, err
		}
	}
	return added, nil
}

func (q *queue) Unsubscribe(ctx context.Context, subscription *driver.Subscription) error {
	s := q.store
	s.mu.Lock()
	q.handlers.Remove(subscription)
	q.dispatcher.Reload() // so no further attempt of the subscription begins here
	s.mu.Unlock()

	var running []*message
	var dropped int
	err := s.changeClient(ctx, q.Name, func(tx sqldb.Session, id int64) (err error) {
		for _, name := range subscription.Names() {
			if err := tx.Exec("Unsubscribe", id, name); err != nil {
				return err
			}
		}
		// These rows go first, as their events are handled or may yet be, and so are not dropped.
		var rows []rowID
		running, rows = q.underWay(subscription)
		if err := deleteRows(tx, rows); err != nil {
			return err
		}
		dropped, err = tx.Count("DeleteUnsubscribedQueue", id)
		return err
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
		q.dispatcher.Deleted(m)
	}
	q.Dropped(dropped)
	return nil
}

// underWay returns the subscription's running messages, and the rows of those and of the pending acks.
func (q *queue) underWay(subscription *driver.Subscription) (running []*message, rows []rowID) {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	for _, a := range q.dispatcher.Running() {
		if a.Subscription == subscription && a.Ref.lease == q.store.lease.id {
			running, rows = append(running, a.Message), append(rows, a.Ref.rowID)
		}
	}
	for _, a := range q.pendingAcks() {
		rows = append(rows, a.rowID)
	}
	return running, rows
}
