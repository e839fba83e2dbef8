package memory

import (
	"context"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// route is a topic's subscribers.
type route struct {
	targets []target
	fanout  *fanout // nil since the targets changed
	held    int     // events admitted and not yet released; each counts against every target
	tight   bool    // one of the targets is; written under the inbox's lock too
}

type target struct {
	queue        *queue
	subscription *driver.Subscription
}

// routeOf caches the route in the publisher's origin, which saves each event a map lookup.
func (s *Store) routeOf(e *driver.Event) *route {
	r, ok := e.Route.(*route)
	if !ok {
		r = s.route(e.Topic)
		s.inbox.change(func() { e.Route = r })
	}
	return r
}

func (s *Store) route(topic string) *route {
	r := s.routes[topic]
	if r == nil {
		r = &route{targets: slices.Clone(s.all)}
		s.routes[topic] = r
		s.retighten(r)
	}
	return r
}

// eachRoute calls fn for the routes that a subscription covers.
func (s *Store) eachRoute(subscription *driver.Subscription, fn func(*route)) {
	if subscription.Topic != driver.AllTopics {
		fn(s.route(subscription.Topic))
		return
	}
	for _, r := range s.routes {
		fn(r)
	}
}

// retarget follows a change of the route's targets.
func (s *Store) retarget(r *route) {
	r.fanout = nil
	clear(s.audiences) // routes keep theirs; this only bounds the map
	s.retighten(r)
}

func (r *route) hold(n int) {
	r.held += n
	for _, t := range r.targets {
		t.queue.held += n
		t.queue.retighten()
		if n < 0 {
			t.queue.room.fire()
		}
	}
}

// Subscribe implements driver.Queue.
func (q *queue) Subscribe(_ context.Context, subscriptions ...*driver.Subscription) error {
	s := q.store
	s.lock()
	defer s.mu.Unlock()
	if s.closed {
		return driver.ErrStopped
	}
	for _, subscription := range subscriptions {
		t := target{q, subscription}
		q.subscriptions[subscription.Topic] = subscription
		if subscription.Topic == driver.AllTopics {
			s.all = append(s.all, t)
		}
		s.eachRoute(subscription, func(r *route) {
			// What the inbox took on trust must not reach a queue that may have no room.
			s.inbox.change(func() { r.tight = true })
			s.emptyInbox()
			r.targets = append(r.targets, t)
			q.held += r.held
			q.retighten()
			s.retarget(r)
		})
	}
	return nil
}

// Unsubscribe implements driver.Queue.
func (q *queue) Unsubscribe(_ context.Context, subscription *driver.Subscription) error {
	s := q.store
	s.lock()
	defer s.mu.Unlock()
	ended := func(t target) bool { return t.subscription == subscription }
	delete(q.subscriptions, subscription.Topic)
	s.all = slices.DeleteFunc(s.all, ended)
	s.eachRoute(subscription, func(r *route) {
		r.targets = slices.DeleteFunc(r.targets, ended)
		q.held -= r.held
		s.retarget(r)
	})
	q.dropQueued(subscription)
	return nil
}
