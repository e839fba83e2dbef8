package sqlstore

import (
	"context"
	"maps"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/seam"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func namesOf(s *seam.Subscription) []string { return append([]string{s.Topic}, s.FormerNames...) }

func (q *queue) Subscribe(ctx context.Context, subscriptions ...*seam.Subscription) error {
	s := q.store
	if s.isClosing() {
		return seam.ErrStopped
	}
	var id int64
	err := s.alter(ctx, func(tx sqldb.Session) (err error) {
		if id, err = q.enrol(tx); err != nil {
			return err
		}
		for _, subscription := range subscriptions {
			if err := subscribe(tx, id, subscription); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	if q.id != id {
		q.id = id // workers read it without the lock, and are not yet at work
	}
	for _, subscription := range subscriptions {
		q.handle(subscription)
	}
	s.mu.Unlock()
	s.warn("declaring subscriptions", s.coordinate(ctx))
	return nil
}

// handle needs store.mu.
func (q *queue) handle(subscription *seam.Subscription) {
	for _, name := range namesOf(subscription) {
		q.handlers[name] = subscription
	}
	q.reset()
}

// subscribe stores a row for each of the topic's names, since older replicas may still publish a former one.
func subscribe(tx sqldb.Session, client int64, subscription *seam.Subscription) error {
	names, isNew := namesOf(subscription), true
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		n, err := tx.Count(`INSERT INTO plugbus_subscriptions (client, topic) VALUES ($1, $2) ON CONFLICT DO NOTHING`, client, name)
		if err != nil {
			return err
		}
		isNew = isNew && n > 0
	}
	if !isNew || !subscription.FromOldest {
		return nil
	}
	for _, name := range names {
		if err := requeue(tx, client, `$2 IN (e.topic, '*')`, name); err != nil {
			return err
		}
	}
	return nil
}

func (q *queue) Unsubscribe(ctx context.Context, subscription *seam.Subscription) error {
	s := q.store
	underWay := q.stopHandling(subscription)
	var dropped int
	err := s.alterClient(ctx, q.Name, func(tx sqldb.Session, id int64) (err error) {
		for _, name := range namesOf(subscription) {
			if err := tx.Exec(`DELETE FROM plugbus_subscriptions WHERE client = $1 AND $2 IN (topic, '*')`, id, name); err != nil {
				return err
			}
		}
		if err := q.deleteRows(tx, underWay); err != nil {
			return err
		}
		dropped, err = tx.Count(`DELETE FROM plugbus_queue WHERE client = $1 AND NOT `+subscribed("plugbus_queue"), id)
		return err
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		q.handle(subscription)
		return err
	}
	q.Dropped(dropped)
	return nil
}

// stopHandling ends the subscription here, and returns its events that have reached a handler.
func (q *queue) stopHandling(subscription *seam.Subscription) (underWay []entry) {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	maps.DeleteFunc(q.handlers, func(_ string, handler *seam.Subscription) bool { return handler == subscription })
	q.reset()
	for _, it := range q.window.items {
		if it.handler != subscription {
			continue
		}
		if it.ended = true; it.stage != taken {
			underWay = append(underWay, it.entry)
		}
	}
	return underWay
}

// subscribed is an SQL condition: client $1 subscribes to the topic of the table's row.
func subscribed(table string) string {
	return sqldb.Exists(`plugbus_subscriptions s WHERE s.client = $1 AND s.topic IN (` + table + `.topic, '*')`)
}
