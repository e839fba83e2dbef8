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
	s, calledAt := q.store, time.Now()
	if s.Stopping() {
		return driver.ErrStopped
	}
	deferred := s.setup.addIfPending(func(ctx context.Context) error {
		// Other processes may publish before this one has reconnected, so start at the time of the call.
		start, err := s.checkpointBefore(ctx, calledAt)
		if err != nil {
			return err
		}
		return q.storeSubscriptions(ctx, start, subscriptions)
	})
	if deferred {
		q.changeDeclared(q.declared.Add, subscriptions...)
		if !q.expectsOff() {
			s.capacity.assumeEmpty(q.Client, subscriptions)
		}
		return nil
	}
	// A new subscription must not get what this process published earlier. Go on
	// after a timeout, as the caller's transaction may be keeping the relay from the database.
	_ = s.outbox.flushBriefly(ctx)
	start, err := s.lastCheckpoint(ctx)
	if err != nil {
		return err
	}
	q.changeDeclared(q.declared.Add, subscriptions...)
	err = q.storeSubscriptions(ctx, start, subscriptions)
	if err != nil {
		q.changeDeclared(q.declared.Remove, subscriptions...)
		return err
	}
	s.warn("a module is not switched off yet", q.switchOffIfUnused(ctx)) // each heartbeat tries again
	return nil
}

// storeSubscriptions adds the subscriptions to the record. Those that are new begin after start.
func (q *queue) storeSubscriptions(ctx context.Context, start checkpoint, subscriptions []*driver.Subscription) error {
	s := q.store
	before, err := s.findClient(ctx, q.Name)
	if err != nil {
		return err
	}
	// Check for a loss first, as raising the checkpoint would hide it.
	if err := s.verifyCheckpoints(ctx, before.id); err != nil && !errors.Is(err, errRewound) {
		return err
	}
	r, err := s.updateRecord(ctx, before.id, func(r *record) error {
		version := r.Version
		r.Names = append(slices.DeleteFunc(r.Names, func(name string) bool { return name == q.Name }), q.Name)
		r.MaxBacklog, r.AtMostOnce = q.MaxBacklog, q.AtMostOnce
		r.subscribe(redriveTopic, start.Seq, false)
		if r.off() && !q.Elsewhere {
			r.addNamesWhileOff(subscriptions, start.Seq)
			if err := s.switchOn(ctx, r, start.Seq); err != nil {
				return err
			}
		}
		if !r.off() && !q.Off { // else a new subscription, FromOldest above all, begins when the module is switched on
			for _, wanted := range subscriptions {
				r.subscribeToAllNames(wanted, start.Seq)
			}
		}
		if r.Version > version {
			r.Newest.raise(start)
		}
		return nil
	})
	if err != nil {
		return err
	}

	q.startSyncing.Do(func() {
		q.cached.Store(r.clone())
		s.addSubscribed(q)
		if !q.Elsewhere {
			s.reserveReadAhead()
		}
		q.backUpNow.Send()
		s.Go(q.keepInSync)
		s.Go(q.keepBackingUp)
	})
	if err := q.sync(ctx); err != nil {
		q.syncNow.Send()
	}
	s.directory.markChanged(r.id)
	s.capacity.clientChanged(ctx, r.id)
	if r.Version > before.Version {
		// An owner that has not seen a new topic would go past its events, and so break the order.
		s.awaitSeen(ctx, r)
	} else if r.name() != before.name() {
		s.notifyMembers(r.id) // for the directories of other processes
	}
	return nil
}

// subscribeToAllNames subscribes to the topic's present and former names, beginning after the message since.
func (r *record) subscribeToAllNames(wanted *driver.Subscription, since uint64) {
	last := since
	if wanted.FromOldest {
		since = 0
	}
	for _, name := range wanted.Names() {
		// Publishers may have switched to a new name before the subscriber did, so it starts where the old one did.
		if existing, ok := r.Subscriptions.find(name); ok {
			since = existing.Since
		}
	}
	for _, name := range wanted.Names() {
		all, takesAll := r.Subscriptions.find(driver.AllTopics)
		single := r.Subscriptions.where(subscription.singleTopic)
		switch {
		case takesAll && !wanted.FromOldest:
			r.copySubscription(name, all, r) // the topic's events have come through that one so far
		case !takesAll && wanted.FromOldest && name == driver.AllTopics && len(single) > 0:
			r.rewind(single, 1) // the new subscription excludes these topics, but wants their oldest events too
			r.Version++
			r.addReplay(span{0, last})
		}
		r.subscribe(name, since, name != wanted.Topic)
	}
}

// addNamesWhileOff subscribes to the new names of topics that the client already has.
// Those are no new subscriptions, so the gap applies to them too.
func (r *record) addNamesWhileOff(subscriptions []*driver.Subscription, since uint64) {
	for _, wanted := range subscriptions {
		known := slices.ContainsFunc(r.Subscriptions, func(s subscription) bool { return slices.Contains(wanted.Names(), s.Topic) })
		if known {
			r.subscribeToAllNames(wanted, since)
		}
	}
	r.Gaps[len(r.Gaps)-1].Version = r.Version
}

// endedBy returns what Unsubscribe removes. A single topic stays while the record also has
// a subscription to all topics, which would otherwise get that topic's handled events again.
func (r *record) endedBy(ending *driver.Subscription) subscriptionList {
	switch all, takesAll := r.Subscriptions.find(driver.AllTopics); {
	case !takesAll:
		return r.Subscriptions.where(func(s subscription) bool { return s.singleTopic() && slices.Contains(ending.Names(), s.Topic) })
	case ending.Topic == driver.AllTopics:
		return append(r.Subscriptions.where(subscription.singleTopic), all)
	}
	return nil
}

func (q *queue) changeDeclared(change func(...*driver.Subscription), subscriptions ...*driver.Subscription) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change(subscriptions...)
	q.dispatcher.Reload() // the fetched messages point to the old handlers
}

// Unsubscribe implements driver.Queue.
func (q *queue) Unsubscribe(ctx context.Context, ending *driver.Subscription) error {
	if q.store.setup.pending() {
		return errOffline
	}
	removed := q.store.removeSubscriptions(ctx, q.recordID(), func(r *record) subscriptionList { return r.endedBy(ending) })
	if removed.err == nil {
		q.changeDeclared(q.declared.Remove, ending)
	}
	q.Dropped(q.store.countRemoved(ctx, q.Name, removed))
	return removed.err
}
