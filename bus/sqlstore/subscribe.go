package sqlstore

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func namesOf(s *driver.Subscription) []string { return append([]string{s.Topic}, s.FormerNames...) }

func (q *queue) Subscribe(ctx context.Context, subscriptions ...*driver.Subscription) error {
	s := q.store
	if s.isClosing() {
		return driver.ErrStopped
	}
	var id int64
	err := s.alter(ctx, func(tx sqldb.Session) (err error) {
		if id, err = q.enrolAlone(tx); err != nil {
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
		q.handle(subscription)
	}
	s.mu.Unlock()
	s.warn("declaring subscriptions", s.coordinate(ctx))
	return nil
}

// handle needs store.mu.
func (q *queue) handle(subscription *driver.Subscription) {
	for _, name := range namesOf(subscription) {
		q.handlers[name] = subscription
	}
	q.reset()
}

// subscribe stores a row for each of the topic's names, since older replicas may
// still publish a former one. It returns the names that had none.
func subscribe(tx sqldb.Session, client int64, subscription *driver.Subscription) (added []string, err error) {
	names := slices.Compact(slices.Sorted(slices.Values(namesOf(subscription))))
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
	q.stopHandling(subscription)
	var underWay []*item
	var dropped int
	err := s.alterClient(ctx, q.Name, func(tx sqldb.Session, id int64) (err error) {
		for _, name := range namesOf(subscription) {
			if err := tx.Exec("Unsubscribe", id, name); err != nil {
				return err
			}
		}
		var rows []entry
		underWay, rows = q.underWay(subscription)
		if err := deleteRows(tx, rows); err != nil {
			return err
		}
		dropped, err = tx.Count("DeleteUnsubscribedQueue", id)
		return err
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		q.handle(subscription)
		return err
	}
	delete(q.subscribedAt, subscription)
	for _, it := range underWay {
		it.unsubscribed = true
		if it.stage == waiting { // its attempt has failed meanwhile
			dropped++
		}
	}
	q.Dropped(dropped)
	return nil
}

// stopHandling lets no further attempt of the subscription begin here.
func (q *queue) stopHandling(subscription *driver.Subscription) {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	maps.DeleteFunc(q.handlers, func(_ string, handler *driver.Subscription) bool { return handler == subscription })
	q.reset()
}

// underWay returns the subscription's events that a handler has or has just had, and their rows.
func (q *queue) underWay(subscription *driver.Subscription) (items []*item, rows []entry) {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	for _, it := range q.window.items {
		if it.handler == subscription && it.lease == q.store.lease.id && it.stage >= running {
			items, rows = append(items, it), append(rows, it.entry)
		}
	}
	return items, rows
}
