package natsstore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/seam"
)

// absentAfter is when a member that nobody was there to evict stops vouching
// for its topics. Only this comparison needs the processes' clocks to agree.
const absentAfter = 30 * time.Second

func (s *store) Status(ctx context.Context) (all []seam.Status, err error) {
	records, err := s.roster(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range records {
		status := seam.Status{Client: r.name(), MaxBacklog: r.MaxBacklog, Paused: r.Paused}
		if q := s.queueOf(r.id); q != nil {
			status.Client = q.Name
		}
		if status.Backlog, status.Oldest, err = s.backlog(ctx, r, r.Subscriptions); err != nil {
			return nil, err
		}
		if status.Dead, err = s.countDead(ctx, r.id, seam.AllTopics); err != nil {
			return nil, err
		}
		for _, orphan := range r.orphans() {
			// A former name that the code has since dropped matters only if events still bear it.
			n := 1
			if orphan.Former {
				if n, _, err = s.backlog(ctx, r, []subscription{orphan}); err != nil {
					return nil, err
				}
			}
			if n > 0 {
				status.Orphaned = append(status.Orphaned, orphan.Topic)
			}
		}
		slices.Sort(status.Orphaned)
		subscribes := slices.ContainsFunc(r.Subscriptions, func(s subscription) bool { return s.Topic != redriven })
		if subscribes || status.Dead > 0 || status.Paused {
			all = append(all, status)
		}
	}
	return all, nil
}

// orphans returns the subscriptions that no running process declares.
func (r *record) orphans() []subscription {
	return slices.DeleteFunc(slices.Clone(r.Subscriptions), func(s subscription) bool {
		for _, m := range r.Members {
			if time.Since(m.Beat) < absentAfter && slices.Contains(m.Topics, s.Topic) {
				return true
			}
		}
		return s.Topic == redriven
	})
}

// backlog counts the subscriptions' messages beyond the record's cursors, and
// returns when the oldest was stored.
func (s *store) backlog(ctx context.Context, r *record, subscriptions []subscription) (total int, oldest time.Time, err error) {
	var mu sync.Mutex
	err = inParallel(ctx, s.slots(subscriptions), func(ctx context.Context, at slot) error {
		filter, cursor := s.layout.filter(r.id, at.subscription, at.partition), r.Partitions[at.partition].cursor(at.subscription)
		n, first, err := s.server.count(ctx, s.layout.events(), filter, cursor)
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
