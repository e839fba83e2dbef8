package natsstore

import (
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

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
		again := span{first - 1, last.Seq}
		r.Gaps = r.Gaps.without(again)
		r.addReplay(again)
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
		if !removed.before.Subscriptions.covers(topic) || removed.after.Subscriptions.covers(topic) {
			return false, nil
		}
		return true, s.noteDiscard(ctx, r.id, m)
	})
	return lost + dead, err
}
