package natsstore

import (
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

func (s *store) Status(ctx context.Context) (all []driver.Status, err error) {
	records, err := s.listClients(ctx)
	if err != nil {
		return nil, err
	}
	for _, r := range records {
		queued, dead, err := s.countBacklog(ctx, r)
		if err != nil {
			return nil, err
		}
		status := driver.Status{Client: r.name(), Backlog: queued.messages, Oldest: queued.oldest, Dead: dead, MaxBacklog: r.MaxBacklog, Paused: r.Paused, Off: r.off()}
		status.Waiting, err = s.countWaiting(ctx, r)
		if err != nil {
			return nil, err
		}
		if q := s.queueOf(r.id); q != nil {
			status.Client = q.Name
		}
		for _, orphan := range r.orphans() {
			// A former name that the code no longer lists matters only if events are still queued under it.
			if orphan.Former {
				left, err := s.countQueued(ctx, r, subscriptionList{orphan})
				if err != nil {
					return nil, err
				}
				if left.messages == 0 {
					continue
				}
			}
			status.Orphaned = append(status.Orphaned, orphan.Topic)
		}
		slices.Sort(status.Orphaned)
		if slices.ContainsFunc(r.Subscriptions, subscription.explicit) || status.Dead > 0 || status.Paused || status.Off {
			all = append(all, status)
		}
	}
	return all, nil
}

// alive reports whether the member's process seems to be running.
func (m member) alive() bool { return time.Since(m.Heartbeat) < absentAfter }

// orphans returns the subscriptions that no running process declares.
func (r *record) orphans() subscriptionList {
	return r.Subscriptions.where(func(s subscription) bool {
		return s.explicit() && !r.hasMember(func(m member) bool { return m.alive() && m.declares(s.Topic) })
	})
}

// countBacklog counts the client's queued events and its dead letters.
func (s *store) countBacklog(ctx context.Context, r *record) (queued messageCount, dead int, err error) {
	queued, err = s.countQueued(ctx, r, r.Subscriptions)
	if err != nil {
		return queued, 0, err
	}
	letters, err := s.server.count(ctx, s.layout.dead(), s.layout.subject("dead", r.id, "*", "*"), 0)
	return queued, letters.messages, err
}

// countQueued counts the subscriptions' messages beyond the record's cursors, and outside its gaps.
func (s *store) countQueued(ctx context.Context, r *record, subscriptions subscriptionList) (total messageCount, err error) {
	counts, err := inParallel(ctx, s.layout.topicPartitions(subscriptions), func(ctx context.Context, at topicPartition) (messageCount, error) {
		cursor := r.Partitions[at.partition].cursor(at.subscription)
		spans := r.Gaps.spansAfter(at.subscription, cursor)
		c, err := s.countSpans(ctx, s.layout.filter(r.id, at), spans)
		// The subscription to all topics excludes those that have their own.
		for _, own := range r.Subscriptions {
			if at.Topic == driver.AllTopics && own.singleTopic() && c.messages > 0 && err == nil {
				var excluded messageCount
				excluded, err = s.countSpans(ctx, s.layout.filter(r.id, topicPartition{own, at.partition}), spans)
				c.messages = max(0, c.messages-excluded.messages)
			}
		}
		return c, err
	})
	for _, c := range counts {
		total.messages += c.messages
		if c.messages > 0 && (total.oldest.IsZero() || c.oldest.Before(total.oldest)) {
			total.oldest = c.oldest
		}
	}
	return total, err
}

// countSpans counts the events in the spans that match the filter.
func (s *store) countSpans(ctx context.Context, filter string, spans []span) (total messageCount, err error) {
	for _, each := range spans {
		c, err := s.server.count(ctx, s.layout.events(), filter, each.After)
		if err != nil {
			return total, err
		}
		if c.messages > 0 && each.Last != never {
			// The server counts only to the end of the stream. What is published in between makes the difference too low.
			later, err := s.server.count(ctx, s.layout.events(), filter, each.Last)
			if err != nil {
				return total, err
			}
			c.messages = max(0, c.messages-later.messages)
		}
		if total.messages == 0 {
			total.oldest = c.oldest
		}
		total.messages += c.messages
	}
	return total, nil
}

func (s *store) Pause(ctx context.Context, client string, paused bool) error {
	r, err := s.findClient(ctx, client)
	if err != nil {
		return err
	}
	return s.announce(ctx, r.id, func(r *record) { r.Paused = paused })
}
