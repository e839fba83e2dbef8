package natsstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Subscribe implements driver.Queue.
func (q *queue) Subscribe(ctx context.Context, subscriptions ...*driver.Subscription) error {
	s, asked := q.store, time.Now()
	if s.Stopping() {
		return driver.ErrStopped
	}
	// Other processes may reach the server first when it is back, so the start goes by the time.
	if s.postponed.add(func(ctx context.Context) error { return q.subscribeAsOf(ctx, asked, subscriptions) }) {
		q.changeDeclared(q.declared.Add, subscriptions...)
		s.capacity.assumeEmpty(q.Client, subscriptions)
		return nil
	}
	// What this process has already released must lie before the starting point.
	// The wait is short, as the caller's transaction may keep the relay from the database.
	if s.outbox.relaying() {
		settling, cancel := context.WithTimeout(ctx, requestTimeout)
		_ = s.outbox.settle(settling)
		cancel()
	}
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return err
	}
	q.changeDeclared(q.declared.Add, subscriptions...)
	if err = q.subscribeAfter(ctx, checkpoint{state.LastSeq, state.LastTime}, subscriptions); err != nil {
		q.changeDeclared(q.declared.Remove, subscriptions...)
	}
	return err
}

func (q *queue) subscribeAsOf(ctx context.Context, asked time.Time, subscriptions []*driver.Subscription) error {
	start, err := q.store.checkpointBefore(ctx, asked)
	if err != nil {
		return err
	}
	return q.subscribeAfter(ctx, start, subscriptions)
}

// subscribeAfter stores the subscriptions. Those that are new begin after the given message.
func (q *queue) subscribeAfter(ctx context.Context, start checkpoint, subscriptions []*driver.Subscription) error {
	s := q.store
	r, err := s.find(ctx, q.Name)
	if err != nil {
		return err
	}
	// Raising the checkpoint would hide an earlier loss.
	if err := s.verifyCheckpoints(ctx, r.id); err != nil && !errors.Is(err, errRewound) {
		return err
	}
	known := r.Version
	r, err = s.update(ctx, r.id, func(r *record) error {
		version := r.Version
		r.Names = append(slices.DeleteFunc(r.Names, func(name string) bool { return name == q.Name }), q.Name)
		r.MaxBacklog, r.AtMostOnce = q.MaxBacklog, q.AtMostOnce
		r.subscribe(redriven, start.Seq, false)
		for _, wanted := range subscriptions {
			r.add(wanted, start.Seq)
		}
		if r.Version > version {
			r.Newest.raise(start)
		}
		return nil
	})
	if err != nil {
		return err
	}

	q.mu.Lock()
	first := q.id == ""
	if first {
		q.id, q.known = r.id, new(r.snapshot())
	}
	q.mu.Unlock()
	if first {
		q.backUpNow.Send()
		s.Go(q.keepInSync)
		s.Go(q.keepBackingUp)
	}
	if q.sync(ctx) != nil {
		q.syncNow.Send()
	}
	s.capacity.invalidate()
	s.capacity.refresh(ctx) // now, as NATS may be down by the first Publish
	if r.Version > known {
		// An owner that has not seen a new topic would go past its events, and so break the order.
		s.awaitSeen(ctx, r)
	}
	return nil
}

// add subscribes to each name of the topic, beginning after the given message.
func (r *record) add(wanted *driver.Subscription, since uint64) {
	if wanted.FromOldest {
		since = 0
	}
	for _, name := range wanted.Names() {
		// Publishers may have taken up a new name before the subscriber did.
		if known, ok := r.subscription(name); ok {
			since = known.Since
		}
	}
	for _, name := range wanted.Names() {
		_, known := r.subscription(name)
		switch named := r.where(subscription.oneTopic); {
		case !wanted.FromOldest:
			r.narrow(name)
		case name == driver.AllTopics && !known && len(named) > 0:
			r.rewind(named, 1)
		}
		r.subscribe(name, since, name != wanted.Topic)
	}
}

// endedBy returns what Unsubscribe removes. A named topic stays while the client
// is also stored as taking all, which would otherwise get its handled events again.
func (r *record) endedBy(ending *driver.Subscription) []subscription {
	switch all, covered := r.subscription(driver.AllTopics); {
	case !covered:
		return r.where(func(s subscription) bool { return s.oneTopic() && slices.Contains(ending.Names(), s.Topic) })
	case ending.Topic == driver.AllTopics:
		return append(r.where(subscription.oneTopic), all)
	}
	return nil
}

func (q *queue) changeDeclared(change func(...*driver.Subscription), subscriptions ...*driver.Subscription) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change(subscriptions...)
	q.dispatcher.Reload() // each message names its handler
}

// Unsubscribe implements driver.Queue.
func (q *queue) Unsubscribe(ctx context.Context, ending *driver.Subscription) error {
	if q.store.postponed.pending() {
		return errOffline
	}
	removed, err := q.store.removeSubscriptions(ctx, q.recordID(), func(r *record) []subscription { return r.endedBy(ending) })
	if err == nil {
		q.changeDeclared(q.declared.Remove, ending)
	}
	q.Dropped(q.store.countRemoved(ctx, q.Name, removed))
	return err
}
