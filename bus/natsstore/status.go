package natsstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

func (s *store) Status(ctx context.Context) (all []driver.Status, err error) {
	records, err := s.listClients(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range records {
		status := driver.Status{Client: r.name(), MaxBacklog: r.MaxBacklog, Paused: r.Paused}
		if q := s.queueOf(r.id); q != nil {
			status.Client = q.Name
		}
		if status.Backlog, status.Oldest, err = s.countQueued(ctx, r, r.Subscriptions); err != nil {
			return nil, err
		}
		if status.Dead, err = s.countDead(ctx, r.id); err != nil {
			return nil, err
		}
		for _, orphan := range r.orphans() {
			// A former name that the code has since dropped matters only if events still bear it.
			n := 1
			if orphan.Former {
				if n, _, err = s.countQueued(ctx, r, []subscription{orphan}); err != nil {
					return nil, err
				}
			}
			if n > 0 {
				status.Orphaned = append(status.Orphaned, orphan.Topic)
			}
		}
		slices.Sort(status.Orphaned)
		if slices.ContainsFunc(r.Subscriptions, subscription.chosen) || status.Dead > 0 || status.Paused {
			all = append(all, status)
		}
	}
	return all, nil
}

// orphans returns the subscriptions that no running process declares.
func (r *record) orphans() []subscription {
	return r.where(func(s subscription) bool {
		return s.chosen() && !r.hasMember(func(m member) bool { return m.declares(s.Topic) })
	})
}

// takingCapacity returns the subscriptions that count towards MaxBacklog. Those that
// no process has a handler for must not crowd out the ones that are still handled.
func (r *record) takingCapacity() []subscription {
	handled := r.where(func(s subscription) bool {
		return !s.chosen() || r.hasMember(func(m member) bool { return m.Local && m.declares(s.Topic) })
	})
	if !slices.ContainsFunc(handled, subscription.chosen) {
		return r.Subscriptions
	}
	return handled
}

// hasMember reports whether a running process passes the test.
func (r *record) hasMember(test func(member) bool) bool {
	for _, m := range r.Members {
		if time.Since(m.Heartbeat) < absentAfter && test(m) {
			return true
		}
	}
	return false
}

// countQueued counts the subscriptions' messages beyond the record's cursors, and
// returns when the oldest was stored.
func (s *store) countQueued(ctx context.Context, r *record, subscriptions []subscription) (total int, oldest time.Time, err error) {
	var mu sync.Mutex
	err = inParallel(ctx, s.slots(subscriptions), func(ctx context.Context, at slot) error {
		count := func(of subscription) (int, time.Time, error) {
			return s.server.count(ctx, s.layout.events(), s.layout.filter(r.id, of, at.partition), r.Partitions[at.partition].cursor(at.subscription))
		}
		n, first, err := count(at.subscription)
		for _, own := range r.Subscriptions {
			if at.Topic == driver.AllTopics && own.oneTopic() && n > 0 && err == nil {
				var taken int
				taken, _, err = count(own)
				n = max(0, n-taken)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if total += n; n > 0 && (oldest.IsZero() || first.Before(oldest)) {
			oldest = first
		}
		return err
	})
	return total, oldest, err
}

func (s *store) Pause(ctx context.Context, client string, paused bool) error {
	r, err := s.find(ctx, client)
	if err != nil {
		return err
	}
	return s.announce(ctx, r.id, func(r *record) error {
		r.Paused = paused
		return nil
	})
}
