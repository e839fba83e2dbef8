package natsstore

import (
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// recentBytes is about the most payload that Recent returns.
const recentBytes = 32 << 20

func (s *store) recent(ctx context.Context, limit int) (events []*driver.Event, err error) {
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return nil, err
	}
	for next, size := state.LastSeq, 0; len(events) < limit && size < recentBytes && next >= max(state.FirstSeq, 1); {
		var page []uint64
		for ; next > 0 && len(page) < min(limit-len(events), maxParallel); next-- {
			page = append(page, next)
		}
		messages, err := inParallel(ctx, page, func(ctx context.Context, seq uint64) (*storedMessage, error) {
			return s.server.get(ctx, s.layout.events(), query{Seq: seq})
		})
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			if m != nil && !s.layout.isRedrive(m.Subject) {
				e := decode(nameIn(m.Subject), m.header(), m.Data, m.Seq, m.Time)
				events, size = append(events, e.Event), size+len(e.Data)
			}
		}
	}
	return events, nil
}

// firstSince returns the first message that the server stored at or after the time, or the next to come.
func (s *store) firstSince(ctx context.Context, since time.Time) (uint64, error) {
	state, err := s.server.state(ctx, s.layout.events())
	switch {
	case err != nil || state.Msgs == 0 || since.After(state.LastTime):
		return state.LastSeq + 1, err
	case !since.After(state.FirstTime):
		return state.FirstSeq, nil
	}
	m, err := s.server.get(ctx, s.layout.events(), query{Since: since, Next: ">"})
	if m == nil {
		return state.LastSeq + 1, err
	}
	return m.Seq, nil
}

func (s *store) Replay(ctx context.Context, client string, from time.Time) error {
	r, err := s.findClient(ctx, client)
	if err != nil || r.Version == 0 {
		return err
	}
	first, err := s.firstSince(ctx, from)
	if err != nil {
		return err
	}
	last, err := s.lastCheckpoint(ctx)
	if err != nil {
		return err
	}
	defer s.capacity.invalidate()
	if q := s.queueOf(r.id); q != nil {
		// Store the progress first. The rewind ends every claim, and their unstored work would be repeated.
		if err := q.sync(ctx); err != nil {
			return err
		}
	}
	return s.announce(ctx, r.id, func(r *record) {
		r.rewind(r.Subscriptions.where(subscription.explicit), first)
		r.Gaps = r.Gaps.without(span{first - 1, last.Seq})
	})
}

func (s *store) Forget(ctx context.Context, client string) (int, error) {
	r, err := s.findClient(ctx, client)
	if err != nil || r.Version == 0 {
		return 0, err
	}
	removed := s.removeSubscriptions(ctx, r.id, func(r *record) subscriptionList {
		if !r.hasMember(member.alive) {
			r.Gaps = nil // the module is gone, and not merely off
		}
		gone := r.orphans()
		if len(gone) > 0 && len(gone) == len(r.Subscriptions)-1 {
			return slices.Clone(r.Subscriptions) // only the one to redriveTopic would be left, with no handler
		}
		return gone
	})
	lost := s.countRemoved(ctx, client, removed)
	if removed.err != nil || len(removed.gone) == 0 {
		return lost, removed.err
	}
	dead, err := s.removeDeadLetters(ctx, r.id, driver.Selection{All: true}, func(m *storedMessage) (bool, error) {
		topic := m.header().Get("ce-type")
		return removed.before.Subscriptions.covers(topic) && !removed.after.Subscriptions.covers(topic), nil
	})
	return lost + dead, err
}
