package memory

import (
	"context"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// route is a topic's subscribers.
type route struct {
	targets     []target
	subscribers *subscribers // nil since the targets changed
	backlog     backlog.Topic
	nearLimit   bool // one of the targets is; written under the inbox's lock too
}

type target struct {
	queue        *Queue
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
		r = &route{}
		s.routes[topic] = r
		s.setTargets(r, slices.Clone(s.all))
	}
	return r
}

// eachRoute calls fn for the routes that a subscription covers.
func (s *Store) eachRoute(subscription *driver.Subscription, fn func(*route)) {
	if subscription.Topic != driver.AllTopics {
		for _, name := range subscription.Names() {
			fn(s.route(name))
		}
		return
	}
	for _, r := range s.routes {
		fn(r)
	}
}

func (s *Store) setTargets(r *route, targets []target) {
	r.targets, r.subscribers = targets, nil
	accounts := make([]*backlog.Account, len(targets))
	for i, t := range targets {
		accounts[i] = &t.queue.account
	}
	r.backlog.SetAccounts(accounts)
	s.updateNearLimit(r)
}

// reserve takes capacity for an event that is staged or delayed. A timer takes none.
func (r *route) reserve(e *driver.Event) {
	if e.ChangesTimer() {
		return
	}
	r.backlog.Reserve(1)
	for _, t := range r.targets {
		t.queue.updateNearLimit()
	}
}

func (r *route) unreserve(e *driver.Event) {
	if e.ChangesTimer() {
		return
	}
	r.backlog.Unreserve(1)
	for _, t := range r.targets {
		t.queue.updateNearLimit()
	}
}

// Subscribe implements driver.Queue.
func (q *Queue) Subscribe(_ context.Context, subscriptions ...*driver.Subscription) error {
	s := q.store
	s.lock()
	defer s.mu.Unlock()
	if s.closed {
		return driver.ErrStopped
	}
	clear(s.subscriberSets) // routes keep theirs; this only bounds the map
	for _, subscription := range subscriptions {
		t := target{q, subscription}
		q.subscriptions.Add(subscription)
		if subscription.Topic == driver.AllTopics {
			s.all = append(s.all, t)
		}
		s.eachRoute(subscription, func(r *route) {
			// Buffered events skipped the capacity check, so route them before adding this subscriber.
			s.inbox.change(func() { r.nearLimit = true })
			s.emptyInbox()
			r.targets, r.subscribers = append(r.targets, t), nil
			r.backlog.AddAccount(&q.account)
			q.updateNearLimit()
			s.updateNearLimit(r)
		})
	}
	return nil
}

// Unsubscribe implements driver.Queue.
func (q *Queue) Unsubscribe(_ context.Context, subscription *driver.Subscription) error {
	s := q.store
	s.lock()
	defer s.mu.Unlock()
	ended := func(t target) bool { return t.subscription == subscription }
	clear(s.subscriberSets)
	q.subscriptions.Remove(subscription)
	s.all = slices.DeleteFunc(s.all, ended)
	s.eachRoute(subscription, func(r *route) { s.setTargets(r, slices.DeleteFunc(r.targets, ended)) })
	q.drop(subscription)
	return nil
}
